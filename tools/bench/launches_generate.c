// SPDX-License-Identifier: MIT
/* Launch traces of kinds that the recorded ones lack. docs/policy.md describes each. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "bench/launches.h"

#define READ_BYTES_PER_US 4e6 /* a kernel reads its operands once, at 4 TB/s */
#define LAUNCH_US 5

#define LAYERS 32
#define MOE_LAYERS 16
#define EXPERTS 64
#define ROUTED 8
#define BLOCKS 70000 /* of 15 small pages each */

static const uint64_t layer_tensors[] = { 48 * MIB, 32 * MIB, 112 * MIB, 112 * MIB, 112 * MIB };

struct generator {
	struct launches *trace;
	uint64_t steps;
	uint64_t random;
	int err; /* the first, after which nothing is added */
};

struct model {
	struct range scratch;
	struct range tensors[LAYERS * ARRAY_SIZE(layer_tensors)];
	size_t count;
};

static struct range allocate(struct generator *g, uint64_t bytes)
{
	struct range range = { 0 };

	if (!g->err)
		g->err = launches_allocate(g->trace, bytes, &range);
	return range;
}

static void launch(struct generator *g, struct range a, struct range b)
{
	double bytes = (double)(a.end - a.start + b.end - b.start);

	if (!g->err)
		g->err = launches_name(g->trace, a);
	if (!g->err)
		g->err = launches_name(g->trace, b);
	if (!g->err)
		g->err = launches_lease(g->trace, LAUNCH_US + bytes / READ_BYTES_PER_US);
}

/* Starts step @step, unless the trace is complete. */
static bool step_begins(struct generator *g, uint64_t step)
{
	if (!g->err && step < g->steps)
		g->err = launches_step(g->trace);
	return !g->err && step < g->steps;
}

static void make_model(struct generator *g, struct model *model, size_t layers)
{
	model->scratch = allocate(g, 2 * MIB);
	model->count = layers * ARRAY_SIZE(layer_tensors);
	for (size_t i = 0; i < model->count; i++)
		model->tensors[i] = allocate(g, layer_tensors[i % ARRAY_SIZE(layer_tensors)]);
}

static void use_tensor(struct generator *g, const struct model *model, size_t index)
{
	launch(g, model->tensors[index], model->scratch);
	launch(g, model->scratch, (struct range){ 0 });
}

static void pass(struct generator *g, const struct model *model, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++)
		use_tensor(g, model, i);
}

static void generate_cycle(struct generator *g)
{
	struct model model;

	make_model(g, &model, LAYERS);
	for (uint64_t step = 0; step_begins(g, step); step++)
		pass(g, &model, 0, model.count);
}

/* Ten steps each: forward; forward and backward; a shuffled order; the later three quarters. */
static void generate_phases(struct generator *g)
{
	struct model model, shuffled;

	make_model(g, &model, LAYERS);
	shuffled = model;
	for (size_t i = 1; i < model.count; i++) {
		size_t other = vm_random(&g->random) % (i + 1);

		shuffled.tensors[i] = shuffled.tensors[other];
		shuffled.tensors[other] = model.tensors[i];
	}
	for (uint64_t step = 0; step_begins(g, step); step++) {
		uint64_t phase = step / 10 % 4;

		pass(g, phase == 2 ? &shuffled : &model, phase == 3 ? model.count / 4 : 0,
		     model.count);
		for (size_t i = model.count; phase == 1 && i--;)
			use_tensor(g, &model, i);
	}
}

/* Two models take turns of ten steps. */
static void generate_turns(struct generator *g)
{
	struct model models[2];

	make_model(g, &models[0], LAYERS);
	make_model(g, &models[1], LAYERS / 2);
	for (uint64_t step = 0; step_begins(g, step); step++)
		pass(g, &models[step / 10 % 2], 0, models[step / 10 % 2].count);
}

/* After each layer come up to seven more launches, a new number each time. */
static void generate_varying(struct generator *g)
{
	const size_t layer = ARRAY_SIZE(layer_tensors);
	struct model model;
	struct range cache;

	make_model(g, &model, LAYERS);
	cache = allocate(g, 16 * MIB);
	for (uint64_t step = 0; step_begins(g, step); step++) {
		for (size_t i = 0; i < model.count; i += layer) {
			pass(g, &model, i, i + layer);
			for (uint64_t extra = vm_random(&g->random) % 8; extra; extra--)
				launch(g, cache, model.scratch);
		}
	}
}

/* Two models run at once, and their launches interleave at random. */
static void generate_streams(struct generator *g)
{
	struct model models[2];

	make_model(g, &models[0], LAYERS / 2);
	make_model(g, &models[1], LAYERS / 2);
	for (uint64_t step = 0; step_begins(g, step); step++) {
		size_t done[2] = { 0 };

		while (done[0] + done[1] < models[0].count + models[1].count) {
			size_t which = vm_random(&g->random) % 2;

			which ^= done[which] == models[which].count;
			use_tensor(g, &models[which], done[which]++);
		}
	}
}

/* Marks ROUTED different experts; the k-th most popular is drawn in proportion to 1/k. */
static void route(struct generator *g, const uint8_t *by_popularity, bool *chosen)
{
	double total = 0;

	for (int k = 1; k <= EXPERTS; k++)
		total += 1.0 / k;
	for (int drawn = 0; drawn < ROUTED;) {
		double left = total * (double)(vm_random(&g->random) >> 11) * 0x1p-53;
		int k = 0;

		while (k < EXPERTS - 1 && (left -= 1.0 / (k + 1)) > 0)
			k++;
		drawn += !chosen[by_popularity[k]];
		chosen[by_popularity[k]] = true;
	}
}

static void generate_experts(struct generator *g)
{
	struct range scratch = allocate(g, 2 * MIB), dense[MOE_LAYERS],
		     experts[MOE_LAYERS][EXPERTS];
	uint8_t by_popularity[MOE_LAYERS][EXPERTS] = { 0 };

	for (int layer = 0; layer < MOE_LAYERS; layer++) {
		dense[layer] = allocate(g, 8 * MIB);
		for (int i = 0; i < EXPERTS; i++) {
			size_t other = vm_random(&g->random) % (i + 1);

			experts[layer][i] = allocate(g, 12 * MIB);
			by_popularity[layer][i] = by_popularity[layer][other];
			by_popularity[layer][other] = i;
		}
	}
	for (uint64_t step = 0; step_begins(g, step); step++) {
		for (int layer = 0; layer < MOE_LAYERS; layer++) {
			bool chosen[EXPERTS] = { 0 };

			launch(g, dense[layer], scratch);
			route(g, by_popularity[layer], chosen);
			for (int i = 0; i < EXPERTS; i++)
				if (chosen[i])
					launch(g, experts[layer][i], scratch);
		}
	}
}

static struct range block(uint64_t index)
{
	return (struct range){ index * 30 * MIB, (index + 1) * 30 * MIB };
}

static void generate_blocks(struct generator *g, bool at_random)
{
	for (int i = 0; i < BLOCKS; i++)
		allocate(g, block(0).end);
	for (uint64_t step = 0; step_begins(g, step); step++) {
		for (uint64_t i = 0; i < BLOCKS; i += 2) {
			if (at_random && step)
				launch(g, block(vm_random(&g->random) % BLOCKS),
				       block(vm_random(&g->random) % (BLOCKS / 4)));
			else
				launch(g, block(i), block(i + 1));
		}
	}
}

static void generate_million(struct generator *g)
{
	generate_blocks(g, false);
}

static void generate_million_random(struct generator *g)
{
	generate_blocks(g, true);
}

int launches_generate(struct launches *trace, const char *name, uint64_t steps, uint64_t seed)
{
	static const struct {
		const char *name;
		void (*generate)(struct generator *g);
	} kinds[] = {
		{ "cycle", generate_cycle },     { "phases", generate_phases },
		{ "turns", generate_turns },     { "varying", generate_varying },
		{ "streams", generate_streams }, { "experts", generate_experts },
		{ "million", generate_million }, { "million-random", generate_million_random },
	};
	struct generator g = { trace, steps, seed,
			       vm_choice_check("--generate", LAUNCHES_GENERATED, name) };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (strcmp(name, kinds[i].name) == 0)
			kinds[i].generate(&g);
	return g.err;
}
