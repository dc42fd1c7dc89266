#compdef sluice
# SPDX-License-Identifier: GPL-2.0

autoload -U is-at-least

_sluice() {
    typeset -A opt_args
    typeset -a _arguments_options
    local ret=1

    if is-at-least 5.2; then
        _arguments_options=(-s -S -C)
    else
        _arguments_options=(-s -C)
    fi

    local context curcontext="$curcontext" state line
    _arguments "${_arguments_options[@]}" : \
'--json[Print JSON, one object on each line]' \
'-h[Print help]' \
'--help[Print help]' \
'-V[Print version]' \
'--version[Print version]' \
":: :_sluice_commands" \
"*::: :->sluice" \
&& ret=0
    case $state in
    (sluice)
        words=($line[1] "${words[@]}")
        (( CURRENT += 1 ))
        curcontext="${curcontext%:*:*}:sluice-command-$line[1]:"
        case $line[1] in
            (status)
_arguments "${_arguments_options[@]}" : \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
&& ret=0
;;
(check)
_arguments "${_arguments_options[@]}" : \
'--bundle=[Also write what a bug report needs, and no trace, to this new tar archive]:FILE:_files' \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
&& ret=0
;;
(attach)
_arguments "${_arguments_options[@]}" : \
'--module=[Load this coresight_sluice.ko, in place of the installed or the loaded one]:FILE:_files' \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
&& ret=0
;;
(detach)
_arguments "${_arguments_options[@]}" : \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
&& ret=0
;;
(record)
_arguments "${_arguments_options[@]}" : \
'-o+[The file to write. One that exists is kept as FILE.old]:FILE:_files' \
'--output=[The file to write. One that exists is kept as FILE.old]:FILE:_files' \
'-p+[Record this running process, in place of a command]:PID:_default' \
'--pid=[Record this running process, in place of a command]:PID:_default' \
'--last=[Keep only so much trace, such as 4M, from before the exit, a fatal signal, Ctrl-C or SIGUSR2]:SIZE:_default' \
'--on=[With --last, also end when any thread calls this function]:SYMBOL:_default' \
'(--last)--budget=[Keep short windows from all of the run, in at most so much trace, such as 2M]:SIZE:_default' \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
'*::command -- The program to run, and its arguments:_cmdambivalent' \
&& ret=0
;;
(report)
_arguments "${_arguments_options[@]}" : \
'--svg=[Draw trace rate and gaps over time, with a panel for each FILE]:OUTPUT:_files' \
'--strict[Exit with 1 also if perf will misread a complete recording]' \
'-v[Also show the counts that are 0]' \
'--verbose[Also show the counts that are 0]' \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
'*::files -- What `perf record -e cs_etm//` wrote, or - for standard input:_files' \
&& ret=0
;;
(export)
_arguments "${_arguments_options[@]}" : \
'--format=[What to write]:FORMAT:((perfetto\:"A timeline of every call, for Perfetto'\''s UI"
folded\:"Each stack and its instructions, for a flame graph"
llvm\:"A profile of one program, for clang -fprofile-sample-use"))' \
'-o+[Where to write it \[default\: standard output\]]:OUTPUT:_files' \
'--output=[Where to write it \[default\: standard output\]]:OUTPUT:_files' \
'--around=[Keep only the time around this function'\''s first call]:SYMBOL:_default' \
'--span=[How long that time is, with the call in its middle]:TIME:_default' \
'--tid=[Keep only this thread]:N:_default' \
'--binary=[The program that ran, with its debug information. The llvm format needs it]:FILE:_files' \
'--symfs=[Look for the code in this copy of the recording machine'\''s files]:DIR:_files -/' \
'--buildid-dir=[perf'\''s cache of files by build ID \[default\: ~/.debug\]]:DIR:_files -/' \
'--json[Print JSON, one object on each line]' \
'-h[Print help (see more with '\''--help'\'')]' \
'--help[Print help (see more with '\''--help'\'')]' \
'::file -- What `perf record -e cs_etm//` wrote, or - for standard input:_files' \
&& ret=0
;;
        esac
    ;;
esac
}

(( $+functions[_sluice_commands] )) ||
_sluice_commands() {
    local commands; commands=(
'status:Show the sinks, and what would stop or degrade a recording' \
'check:Try Sluice on this board, and say how to record on it' \
'attach:Swap the stock sink drivers for Sluice' \
'detach:Give the sinks back to the stock drivers' \
'record:Record a complete trace, the history of a crash, or a profile' \
'report:Say whether a recording is complete, and whether perf will decode it rightly' \
'export:Write a recording as a timeline of calls, as folded stacks or as a profile for clang' \
    )
    _describe -t commands 'sluice commands' commands "$@"
}
(( $+functions[_sluice__subcmd__attach_commands] )) ||
_sluice__subcmd__attach_commands() {
    local commands; commands=()
    _describe -t commands 'sluice attach commands' commands "$@"
}
(( $+functions[_sluice__subcmd__check_commands] )) ||
_sluice__subcmd__check_commands() {
    local commands; commands=()
    _describe -t commands 'sluice check commands' commands "$@"
}
(( $+functions[_sluice__subcmd__detach_commands] )) ||
_sluice__subcmd__detach_commands() {
    local commands; commands=()
    _describe -t commands 'sluice detach commands' commands "$@"
}
(( $+functions[_sluice__subcmd__export_commands] )) ||
_sluice__subcmd__export_commands() {
    local commands; commands=()
    _describe -t commands 'sluice export commands' commands "$@"
}
(( $+functions[_sluice__subcmd__record_commands] )) ||
_sluice__subcmd__record_commands() {
    local commands; commands=()
    _describe -t commands 'sluice record commands' commands "$@"
}
(( $+functions[_sluice__subcmd__report_commands] )) ||
_sluice__subcmd__report_commands() {
    local commands; commands=()
    _describe -t commands 'sluice report commands' commands "$@"
}
(( $+functions[_sluice__subcmd__status_commands] )) ||
_sluice__subcmd__status_commands() {
    local commands; commands=()
    _describe -t commands 'sluice status commands' commands "$@"
}

if [ "$funcstack[1]" = "_sluice" ]; then
    _sluice "$@"
else
    compdef _sluice sluice
fi
