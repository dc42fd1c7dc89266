// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <asm/sysreg.h>

#define TRACE_EVERYTHING	0x201
#define A_SYNC_SIZE		12

/* Traces itself into the window until the TRBE stops, and logs why and where it did. */
static void trace_into(const char *name, void *window, size_t size)
{
	u64 base = (u64)window, status, offset;

	local_irq_disable();
	write_sysreg_s(base, SYS_TRBBASER_EL1);
	write_sysreg_s(base, SYS_TRBPTR_EL1);
	write_sysreg_s(0, SYS_TRBSR_EL1);
	write_sysreg_s(TRACE_EVERYTHING, SYS_TRCVICTLR);
	write_sysreg_s(TRFCR_EL1_ExTRE, SYS_TRFCR_EL1);
	isb();
	write_sysreg_s((base + size) | TRBLIMITR_EL1_TM_MASK | TRBLIMITR_EL1_E, SYS_TRBLIMITR_EL1);
	write_sysreg_s(1, SYS_TRCPRGCTLR);
	do {
		isb();
		status = read_sysreg_s(SYS_TRBSR_EL1);
	} while (!(status & TRBSR_EL1_S));
	write_sysreg_s(0, SYS_TRCPRGCTLR);
	write_sysreg_s(0, SYS_TRBLIMITR_EL1);
	isb();
	offset = read_sysreg_s(SYS_TRBPTR_EL1) - base;
	write_sysreg_s(0, SYS_TRBSR_EL1);
	isb();
	local_irq_enable();

	pr_info("mapping %s: status %#llx at %llu, %s\n", name, status, offset,
		((u8 *)window)[A_SYNC_SIZE - 1] == 0x80 ? "sync" : "no sync");
}

/* Maps one page @times over. vmap() leaves the next page unmapped. */
static int try_mapping(const char *name, unsigned int times, pgprot_t protection)
{
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	struct page *pages[] = { page, page };
	void *window;

	if (!page)
		return -ENOMEM;
	window = vmap(pages, times, VM_MAP, protection);
	if (window) {
		trace_into(name, window, ARRAY_SIZE(pages) * PAGE_SIZE);
		vunmap(window);
	}
	__free_page(page);
	return window ? 0 : -ENOMEM;
}

static int __init mappings_init(void)
{
	return try_mapping("twice", 2, PAGE_KERNEL) ?:
	       try_mapping("short", 1, PAGE_KERNEL) ?:
	       try_mapping("read-only", 2, PAGE_KERNEL_RO);
}
module_init(mappings_init);

MODULE_DESCRIPTION("Aims the TRBE at unusual mappings, to test the lab's address translation");
MODULE_LICENSE("GPL");
