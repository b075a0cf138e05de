// SPDX-License-Identifier: MIT
/*
 * Predicts stream by stream. Streams that each repeat may interleave anew every time, and then the
 * log as a whole never repeats. So each lease is also linked to the next of its stream, and each
 * stream has a place of its own in those chains. That takes over while it is the better guide.
 */
#include "policy/log.h"

#define MINGLE_LEASES 1024 /* how long after a change of stream the strands are followed */
#define MOST_SKIPS 16      /* leases that a stream may leave out */
#define PATIENCE 128       /* leases that a stream may miss its turn for, keeping its predictions */
#define DRIFT 3            /* how many times later than expected a prediction may come true */

#define ONE 1024 /* in a mean */
#define MEAN_WEIGHT 32
#define LONG_WEIGHT 4096
#define BAD_GUIDE (ONE / 16) /* a share of leases not foreseen */

static uint32_t blend(uint32_t mean, uint64_t sample)
{
	return (mean * (MEAN_WEIGHT - 1) + sample * ONE) / MEAN_WEIGHT;
}

/* The next lease of the same stream, or 0. */
static uint64_t heir_of(const struct vm_history *history, uint64_t lease)
{
	uint64_t distance = remembered(history, lease) ? logged(history, lease)->heir : 0;

	return distance ? lease + distance : 0;
}

/* The stream's strand, or else the one that has been idle longest, made anew. */
static struct vm_strand *strand_of(struct vm_history *history)
{
	struct vm_strand *idlest = history->strands;

	for (struct vm_strand *strand = idlest; strand < history->strands + VM_STRANDS; strand++) {
		if (strand->stream == history->stream && strand->latest)
			return strand;
		if (strand->latest < idlest->latest)
			idlest = strand;
	}
	*idlest = (struct vm_strand){ .stream = history->stream,
				      .progress = idlest->progress + 2 * HORIZON,
				      .pace = ONE };
	return idlest;
}

static void advance(struct vm_strand *strand, uint64_t match, uint64_t leases)
{
	strand->match = match;
	strand->progress += leases;
	strand->confidence = vm_min(strand->confidence + 1, CERTAIN);
}

static void leap(struct vm_strand *strand, uint64_t match)
{
	strand->match = match;
	strand->progress += 2 * HORIZON;
}

/* Whether the latest lease is a little ahead of the strand's place, by its oldest page. */
static bool skips_ahead(const struct vm_history *history, struct vm_strand *strand)
{
	uint64_t lease = strand->match;

	for (int leases = 1; leases <= MOST_SKIPS; leases++) {
		lease = heir_of(history, lease);
		if (!lease || lease > history->oldest)
			break;
		if (lease == history->oldest) {
			advance(strand, lease, leases);
			return true;
		}
	}
	return false;
}

/* True if the latest lease is exactly the predicted one. */
static bool follow(struct vm_history *history, struct vm_strand *strand, uint64_t twin)
{
	uint64_t next = heir_of(history, strand->match), seen = history->oldest;

	if (next && next < history->latest && repeats(history, next)) {
		advance(strand, next, 1);
		return true;
	}
	if (skips_ahead(history, strand))
		return false;
	if (twin) {
		leap(strand, twin);
		return false;
	}
	/* New pages and busy ones tell nothing of the place in a cycle. */
	if (!remembered(history, seen) || seen == strand->latest ||
	    (next && strand->confidence &&
	     history->latest - seen < (history->latest - next) / ASIDE_SHARE))
		return false;
	strand->confidence /= 2;
	if (!strand->confidence)
		leap(strand, seen);
	return false;
}

static void keep_pace(struct vm_history *history, struct vm_strand *strand, uint64_t gap)
{
	uint32_t weight = vm_min(++strand->count, LONG_WEIGHT);

	history->log[history->latest % VM_HISTORY_LEASES].ordinal =
		strand->count * VM_STRANDS + (strand - history->strands);
	if (remembered(history, strand->latest))
		strand->long_pace += ((float)gap - strand->long_pace) / (float)weight;
	if (gap <= PATIENCE)
		strand->pace = blend(strand->pace, gap);
}

/* How many leases usually pass between two of the strand's, luck aside; 0 if they are not its. */
static float usual_leases(const struct vm_history *history, const struct vm_strand *strand,
			  uint64_t from, uint64_t to)
{
	uint32_t own = logged(history, to)->ordinal - logged(history, from)->ordinal;
	uint32_t leases = own / VM_STRANDS;

	if (!remembered(history, from) || !remembered(history, to) || own % VM_STRANDS ||
	    leases > to - from)
		return 0;
	return (float)leases * strand->long_pace;
}

/* As the streams will interleave anew, a page's next use is foreseen at its stream's usual pace. */
static void foresee_reuses(struct vm_history *history, const struct vm_strand *strand)
{
	vm_log_inherit_reuses(history, strand->match);
	for (uint64_t at = logged(history, history->latest)->start; at < history->key_count; at++) {
		uint16_t *reuse = &history->reuses[at % VM_HISTORY_PAGES];
		float usual = usual_leases(history, strand, strand->match, strand->match + *reuse);

		if (usual >= 1)
			*reuse = vm_min((uint64_t)usual, UINT16_MAX);
	}
}

static float haste_of(const struct vm_history *history, const struct vm_strand *strand)
{
	return usual_leases(history, strand, history->oldest, history->latest) /
	       (float)(history->latest - history->oldest);
}

static bool better_guide(const struct vm_history *history)
{
	if (history->by_strands)
		return history->misses > BAD_GUIDE / 4 && history->strand_misses < history->misses;
	return history->misses > BAD_GUIDE && 2 * history->strand_misses < history->misses;
}

bool vm_strands_follow(struct vm_history *history, bool *came_true)
{
	struct vm_strand *strand = strand_of(history);
	uint64_t before = strand->latest, gap = history->latest - before;
	bool better = false;

	if (remembered(history, before))
		history->log[before % VM_HISTORY_LEASES].heir = gap;
	if (gap > 1)
		history->mingled_until = history->latest + MINGLE_LEASES;
	if (gap > PATIENCE)
		leap(strand, strand->match);
	keep_pace(history, strand, gap);
	if (history->latest < history->mingled_until) {
		*came_true =
			follow(history, strand, vm_log_swap_context(history, VM_OF_STREAM, before));
		history->misses = blend(history->misses, !history->came_true);
		history->strand_misses = blend(history->strand_misses, !*came_true);
		better = better_guide(history);
	}
	if (better && *came_true)
		foresee_reuses(history, strand);
	for (int i = 0; i < VM_STRANDS && better && !history->by_strands; i++)
		leap(&history->strands[i], history->strands[i].match);
	strand->latest = history->latest;
	history->haste = better ? haste_of(history, strand) : 0;
	return better;
}

static bool confident(const struct vm_history *history, const struct vm_strand *strand)
{
	return strand->confidence >= CONFIDENT && history->latest - strand->latest < PATIENCE &&
	       heir_of(history, strand->match);
}

bool vm_strands_confident(const struct vm_history *history)
{
	for (int i = 0; i < VM_STRANDS; i++)
		if (confident(history, &history->strands[i]))
			return true;
	return false;
}

/* Moves @reader to its next page. In how many leases of all streams that is expected; or 0. */
static uint64_t read_on(const struct vm_history *history, const struct vm_strand *strand,
			struct vm_strand_reader *reader)
{
	uint64_t pace = vm_max(strand->pace, (history->latest - strand->latest) * ONE / 2);

	if (!confident(history, strand))
		return 0;
	if (reader->due <= strand->progress) {
		reader->due = strand->progress + 1;
		reader->lease = heir_of(history, strand->match);
		reader->position = logged(history, reader->lease)->start;
	}
	while (reader->position >= end_of(history, reader->lease)) {
		uint64_t heir = heir_of(history, reader->lease);

		if (!heir || reader->due - strand->progress >= HORIZON)
			return 0;
		reader->due++;
		reader->lease = heir;
		reader->position = logged(history, heir)->start;
	}
	return vm_div_up((reader->due - strand->progress) * pace, ONE);
}

/* The earliest deadline of any stream comes first. */
bool vm_strands_predict(const struct vm_history *history, struct vm_forecast *forecast,
			uint64_t *key)
{
	uint64_t soonest = (HORIZON - PATIENCE) / DRIFT;
	bool found = false;

	forecast->readers[forecast->strand].position = forecast->position;
	for (int i = 0; i < VM_STRANDS; i++) {
		uint64_t leases = read_on(history, &history->strands[i], &forecast->readers[i]);

		if (leases && leases < soonest) {
			soonest = leases;
			forecast->strand = i;
			found = true;
		}
	}
	forecast->position = forecast->readers[forecast->strand].position;
	forecast->due = history->progress + DRIFT * soonest + PATIENCE;
	if (found)
		*key = history->keys[forecast->position % VM_HISTORY_PAGES];
	return found;
}
