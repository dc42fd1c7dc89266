/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The interface between QEMU and the model's shared library. It names no
 * CoreSight component, so a new board needs no new QEMU. ffi/src/host.rs is
 * its other half: change both together, and raise the version.
 *
 * A sysreg is op0, op1, CRn, CRm and op2, as in bits 20:5 of an MRS.
 */
#ifndef CORESIGHT_MODEL_H
#define CORESIGHT_MODEL_H

#define CORESIGHT_MODEL_VERSION 3

typedef enum CoresightBranch {
    CORESIGHT_NOT_TAKEN,
    CORESIGHT_DIRECT,
    CORESIGHT_INDIRECT,
    CORESIGHT_ISB,
    CORESIGHT_ERET,
} CoresightBranch;

typedef enum CoresightException {
    CORESIGHT_SYNCHRONOUS,
    CORESIGHT_IRQ,
    CORESIGHT_FIQ,
    CORESIGHT_SERROR,
} CoresightException;

typedef struct CoresightContext {
    uint32_t context_id;
    uint32_t context_id_el2;
    uint8_t el;
    bool aarch64;
} CoresightContext;

typedef struct CoresightTiming {
    uint64_t instruction_ps;
    /* Entry and return together. */
    uint64_t exception_ns;
    uint64_t ipi_ns;
    /* How far one CPU may run ahead of another. */
    uint64_t turn_ns;
} CoresightTiming;

typedef struct CoresightHost {
    uint32_t version;
    uint32_t cpus;
    uint64_t counter_period_ns;

    /* Any thread may call these. */
    uint64_t (*now)(void);
    void (*wake_at)(uint64_t ns);
    bool (*read_memory)(uint64_t address, uint8_t *data, size_t size);
    bool (*write_memory)(uint64_t address, const uint8_t *data, size_t size);
    void (*watch_cpu)(uint32_t cpu, bool watch);

    /* Only from a call that names that CPU. */
    CoresightContext (*cpu_context)(uint32_t cpu);
    /* QEMU's own value of a register, or 0 if it has no such register. */
    uint64_t (*cpu_sysreg)(uint32_t cpu, uint32_t sysreg);
    /* Translates a store made at @el. Returns 0 or an abort's syndrome. */
    uint32_t (*translate)(uint32_t cpu, uint32_t el, uint64_t address,
                          uint64_t *physical);

    /* Only from a call that an instruction makes, which then takes longer. */
    void (*charge)(uint64_t ns);

    /* Not from create(), branch() or exception(), as these need the BQL. */
    void (*set_irq)(uint32_t spi, bool level);
    void (*set_ppi)(uint32_t cpu, uint32_t intid, bool level);

    /* Only from create(). */
    void (*add_region)(uint64_t base, uint64_t size);
    /* If QEMU has the register, it keeps its access rules and its writes. */
    void (*add_sysreg)(uint32_t sysreg);
    /* Asks for instruction() before each A64 instruction that matches. */
    void (*add_instruction)(uint32_t mask, uint32_t pattern);
    /* Makes the CPUs run side by side, and charge() count. */
    void (*set_timing)(const CoresightTiming *timing);
    /* Charges for each A64 instruction that matches. */
    void (*add_cost)(uint32_t mask, uint32_t pattern, uint32_t ns);
    void (*add_node)(const char *path);
    void (*set_property)(const char *path, const char *name,
                         const uint8_t *value, size_t size);
    uint32_t (*phandle)(const char *path);
} CoresightHost;

/* The library exports each member as coresight_model_<member>. */
typedef struct CoresightModel {
    /* Returns NULL after saying why on stderr. */
    void *(*create)(const CoresightHost *host, const char *board,
                    const char *timing, const char *faults);
    void (*reset)(void *board);
    uint64_t (*read)(void *board, uint64_t address, uint32_t size);
    void (*write)(void *board, uint64_t address, uint32_t size, uint64_t value);
    void (*wake)(void *board);
    void (*branch)(void *board, uint32_t cpu, uint64_t pc, uint64_t target,
                   uint32_t kind);
    void (*exception)(void *board, uint32_t cpu, uint64_t return_address,
                      uint64_t vector, uint32_t kind, uint32_t syndrome);
    uint64_t (*read_sysreg)(void *board, uint32_t cpu, uint32_t sysreg);
    void (*write_sysreg)(void *board, uint32_t cpu, uint32_t sysreg,
                         uint64_t value);
    void (*instruction)(void *board, uint32_t cpu, uint32_t instruction);
    /*
     * Sees each PSCI call first. Returns true to make a CPU_SUSPEND a power
     * down, which ends at the caller's entry point.
     */
    bool (*psci)(void *board, uint32_t cpu, uint64_t function,
                 uint64_t argument);
} CoresightModel;

#endif
