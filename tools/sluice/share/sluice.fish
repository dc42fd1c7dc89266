# SPDX-License-Identifier: GPL-2.0
# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_sluice_global_optspecs
    string join \n json h/help V/version
end

function __fish_sluice_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_sluice_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_sluice_using_subcommand
    set -l cmd (__fish_sluice_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c sluice -n "__fish_sluice_needs_command" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_needs_command" -s h -l help -d 'Print help'
complete -c sluice -n "__fish_sluice_needs_command" -s V -l version -d 'Print version'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "status" -d 'Show the sinks, and what would stop or degrade a recording'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "check" -d 'Try Sluice on this board, and say how to record on it'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "attach" -d 'Swap the stock sink drivers for Sluice'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "detach" -d 'Give the sinks back to the stock drivers'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "record" -d 'Record a complete trace, the history of a crash, or a profile'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "report" -d 'Say whether a recording is complete, and whether perf will decode it rightly'
complete -c sluice -n "__fish_sluice_needs_command" -f -a "export" -d 'Write a recording as a timeline of calls, as folded stacks or as a profile for clang'
complete -c sluice -n "__fish_sluice_using_subcommand status" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand status" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand check" -l bundle -d 'Also write what a bug report needs, and no trace, to this new tar archive' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand check" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand check" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand attach" -l module -d 'Load this coresight_sluice.ko, in place of the installed or the loaded one' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand attach" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand attach" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand detach" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand detach" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand record" -s o -l output -d 'The file to write. One that exists is kept as FILE.old' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand record" -s p -l pid -d 'Record this running process, in place of a command' -r
complete -c sluice -n "__fish_sluice_using_subcommand record" -l last -d 'Keep only so much trace, such as 4M, from before the exit, a fatal signal, Ctrl-C or SIGUSR2' -r
complete -c sluice -n "__fish_sluice_using_subcommand record" -l on -d 'With --last, also end when any thread calls this function' -r
complete -c sluice -n "__fish_sluice_using_subcommand record" -l budget -d 'Keep short windows from all of the run, in at most so much trace, such as 2M' -r
complete -c sluice -n "__fish_sluice_using_subcommand record" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand record" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand report" -l svg -d 'Draw trace rate and gaps over time, with a panel for each FILE' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand report" -l strict -d 'Exit with 1 also if perf will misread a complete recording'
complete -c sluice -n "__fish_sluice_using_subcommand report" -s v -l verbose -d 'Also show the counts that are 0'
complete -c sluice -n "__fish_sluice_using_subcommand report" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand report" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c sluice -n "__fish_sluice_using_subcommand export" -l format -d 'What to write' -r -f -a "perfetto\t'A timeline of every call, for Perfetto\'s UI'
folded\t'Each stack and its instructions, for a flame graph'
llvm\t'A profile of one program, for clang -fprofile-sample-use'"
complete -c sluice -n "__fish_sluice_using_subcommand export" -s o -l output -d 'Where to write it [default: standard output]' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand export" -l around -d 'Keep only the time around this function\'s first call' -r
complete -c sluice -n "__fish_sluice_using_subcommand export" -l span -d 'How long that time is, with the call in its middle' -r
complete -c sluice -n "__fish_sluice_using_subcommand export" -l tid -d 'Keep only this thread' -r
complete -c sluice -n "__fish_sluice_using_subcommand export" -l binary -d 'The program that ran, with its debug information. The llvm format needs it' -r -F
complete -c sluice -n "__fish_sluice_using_subcommand export" -l symfs -d 'Look for the code in this copy of the recording machine\'s files' -r -f -a "(__fish_complete_directories)"
complete -c sluice -n "__fish_sluice_using_subcommand export" -l buildid-dir -d 'perf\'s cache of files by build ID [default: ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c sluice -n "__fish_sluice_using_subcommand export" -l json -d 'Print JSON, one object on each line'
complete -c sluice -n "__fish_sluice_using_subcommand export" -s h -l help -d 'Print help (see more with \'--help\')'
