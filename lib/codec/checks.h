/* SPDX-License-Identifier: MIT */
/* What is asked of a page and of its coded form, on the way to either decoder. */
#ifndef VM_CODEC_CHECKS_H
#define VM_CODEC_CHECKS_H

#include <vmem/vmem.h>

#include "base/error.h"
#include "codec/codec.h"

static inline int vm_check_page_size(uint32_t size)
{
	if (!size || size > VM_CODEC_MAX_BYTES || size % VMEM_PAGE_SIZE)
		return vm_fail(EINVAL, "no page has %u bytes", size);
	return 0;
}

static inline int vm_check_coded_sizes(uint32_t size, uint32_t coded_bytes)
{
	int err = vm_check_page_size(size);

	if (!err && (coded_bytes < CODED_DIRECTORY_BYTES || coded_bytes > 2 * size))
		return vm_fail(EIO, "a compressed page is damaged: it cannot have %u bytes",
			       coded_bytes);
	return err;
}

/* What @entry's checksum should be. The strip must fit the page. */
uint64_t vm_strip_checksum(const void *coded, uint32_t coded_bytes, uint32_t size, uint32_t strip,
			   const struct coded_strip *entry);

#endif
