/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The interface between QEMU and the model's shared library. It names no
 * CoreSight component, so a new board needs no new QEMU. ffi/src/host.rs is
 * its other half: change both together, and raise the version.
 */
#ifndef CORESIGHT_MODEL_H
#define CORESIGHT_MODEL_H

#define CORESIGHT_MODEL_VERSION 1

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
    uint8_t el;
    bool aarch64;
} CoresightContext;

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

    /* Only from that CPU's branch() or exception(). */
    CoresightContext (*cpu_context)(uint32_t cpu);

    /* Only from read(), write(), wake() and reset(), which hold the BQL. */
    void (*set_irq)(uint32_t spi, bool level);

    /* Only from create(). */
    void (*add_region)(uint64_t base, uint64_t size);
    void (*add_node)(const char *path);
    void (*set_property)(const char *path, const char *name,
                         const uint8_t *value, size_t size);
    uint32_t (*phandle)(const char *path);
} CoresightHost;

/* The library exports each member as coresight_model_<member>. */
typedef struct CoresightModel {
    /* Returns NULL after saying why on stderr. */
    void *(*create)(const CoresightHost *host, const char *board,
                    const char *faults);
    void (*reset)(void *board);
    uint64_t (*read)(void *board, uint64_t address, uint32_t size);
    void (*write)(void *board, uint64_t address, uint32_t size, uint64_t value);
    void (*wake)(void *board);
    void (*branch)(void *board, uint32_t cpu, uint64_t pc, uint64_t target,
                   uint32_t kind);
    void (*exception)(void *board, uint32_t cpu, uint64_t return_address,
                      uint64_t vector, uint32_t kind, uint32_t syndrome);
} CoresightModel;

#endif
