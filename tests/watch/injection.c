// SPDX-License-Identifier: MIT
/* An NVTX tool, as Nsight is one, that prints what it is told to the standard error. */
#if __has_include(<nvtx3/nvToolsExt.h>)

#define NVTX_NO_IMPL
#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <stdatomic.h>
#include <stdio.h>

static char domain_name[32];

static nvtxDomainHandle_t create_domain(const char *name)
{
	snprintf(domain_name, sizeof(domain_name), "%s", name);
	return (nvtxDomainHandle_t)domain_name;
}

static nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
	static _Atomic nvtxRangeId_t ranges;
	nvtxRangeId_t id = ++ranges;

	dprintf(2, "start\t%" PRIu64 "\t%s\t%s\t%" PRIu64 "\n", id, (const char *)domain,
		range->message.ascii, range->payload.ullValue);
	return id;
}

static void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
	dprintf(2, "end\t%" PRIu64 "\n", id);
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get)
{
	const NvtxExportTableCallbacks *callbacks = get(NVTX_ETID_CALLBACKS);
	NvtxFunctionTable table;
	unsigned int size;

	if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
		return 0;
	*table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
	*table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
	*table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
	return 1;
}

#endif
