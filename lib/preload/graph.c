// SPDX-License-Identifier: MIT
/* What an executable graph names, read from its nodes when it is instantiated. */
#include <search.h>
#include <stdlib.h>

#include "preload/names.h"

struct executable {
	CUgraphExec handle;
	size_t learnt; /* names from the nodes, which bounds what amendments add */
	struct shim_names names;
};

static void *executables;

static void name_kernel_node(struct shim_names *names, const CUDA_KERNEL_NODE_PARAMS *node)
{
	shim_name_kernel(names, node->func ?: (CUfunction)node->kern, node->kernelParams,
			 node->extra);
}

/* Gives a child graph in *@child. */
static CUresult name_node(struct shim_names *names, CUgraphNode node, CUgraph *child)
{
	CUDA_KERNEL_NODE_PARAMS kernel = { 0 };
	CUDA_MEMSET_NODE_PARAMS fill = { 0 };
	CUDA_MEMCPY3D copy = { 0 };
	CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
	CUresult result = SHIM_CU(GraphNodeGetType, node, &type);

	switch (type) {
	case CU_GRAPH_NODE_TYPE_KERNEL:
		result = SHIM_CU(GraphKernelNodeGetParams_v2, node, &kernel);
		if (!result)
			name_kernel_node(names, &kernel);
		return result;
	case CU_GRAPH_NODE_TYPE_MEMCPY:
		result = SHIM_CU(GraphMemcpyNodeGetParams, node, &copy);
		if (!result)
			shim_name_copy_3d(names, &copy);
		return result;
	case CU_GRAPH_NODE_TYPE_MEMSET:
		result = SHIM_CU(GraphMemsetNodeGetParams, node, &fill);
		if (!result)
			shim_name_rows(names, fill.dst, fill.pitch, fill.width * fill.elementSize,
				       fill.height);
		return result;
	case CU_GRAPH_NODE_TYPE_GRAPH:
		return SHIM_CU(GraphChildGraphNodeGetGraph, node, child);
	case CU_GRAPH_NODE_TYPE_HOST:
	case CU_GRAPH_NODE_TYPE_EMPTY:
	case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
	case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return result;
	}
	return CUDA_ERROR_NOT_SUPPORTED;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as graphs are nested */
static void name_nodes(struct shim_names *names, CUgraph graph)
{
	size_t count = 0;
	CUresult result = SHIM_CU(GraphGetNodes, graph, NULL, &count);
	CUgraphNode *nodes = calloc(count + 1, sizeof(CUgraphNode));

	if (result || !nodes || (count && SHIM_CU(GraphGetNodes, graph, nodes, &count))) {
		names->partial = true;
		count = 0;
	}
	for (size_t i = 0; i < count; i++) {
		CUgraph child = NULL;

		names->partial |= name_node(names, nodes[i], &child) != CUDA_SUCCESS;
		if (child)
			name_nodes(names, child);
	}
	free(nodes);
}

static void add_all(struct shim_names *to, const struct shim_names *from)
{
	for (size_t i = 0; i < from->count; i++)
		shim_names_add(to, from->list[i].address, from->list[i].size, from->list[i].access);
	to->partial |= from->partial;
}

static void destroy(struct executable *executable)
{
	shim_names_free(&executable->names);
	free(executable);
}

CUresult shim_graph_forget(CUgraphExec exec)
{
	struct executable *executable;

	shim_lock();
	executable = shim_find_key(&executables, (uintptr_t)exec);
	if (executable) {
		tdelete(executable, &executables, shim_compare_keys);
		destroy(executable);
	}
	shim_unlock();
	return SHIM_PASS;
}

void shim_graph_learn(CUgraphExec exec, CUgraph graph)
{
	struct executable *executable = malloc(sizeof(*executable));

	shim_graph_forget(exec);
	if (!executable)
		return;
	executable->handle = exec;
	shim_names_init(&executable->names);
	name_nodes(&executable->names, graph);
	executable->learnt = executable->names.count;
	shim_lock();
	if (!tsearch(executable, &executables, shim_compare_keys))
		destroy(executable);
	shim_unlock();
}

void shim_graph_amend(CUgraphExec exec, const CUDA_KERNEL_NODE_PARAMS *params)
{
	struct executable *executable;
	struct shim_names more;

	shim_names_init(&more);
	if (params)
		name_kernel_node(&more, params);
	shim_lock();
	executable = shim_find_key(&executables, (uintptr_t)exec);
	if (executable && params &&
	    executable->names.count < 2 * executable->learnt + SHIM_FEW_NAMES)
		add_all(&executable->names, &more);
	else if (executable)
		executable->names.partial = true;
	shim_unlock();
	shim_names_free(&more);
}

void shim_name_graph(struct shim_names *names, CUgraphExec exec)
{
	const struct executable *executable;

	names->code = exec;
	shim_lock();
	executable = shim_find_key(&executables, (uintptr_t)exec);
	if (executable)
		add_all(names, &executable->names);
	else
		names->partial = true;
	shim_unlock();
}
