// SPDX-License-Identifier: MIT
/* The doctor's check of a GPU's PCIe link, against what the card, its slot and the path allow. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doctor/report.h"

#define DEEPEST 16 /* bridges above a GPU */
#define MOVE_IT "paging is bound by this link: "

struct link {
	double speed; /* GT/s; 0 if unknown */
	unsigned int width;
};

struct link_text {
	char text[32];
};

/* @which is "current" or "max". */
static struct link read_link(const struct report *report, const char *dir, const char *which)
{
	struct link link = {
		strtod(report_read(report, "%s/%s_link_speed", dir, which).text, NULL),
		strtoul(report_read(report, "%s/%s_link_width", dir, which).text, NULL, 10),
	};

	/* A device that is not PCIe, or does not answer, gives a width of 0, 63 or 255. */
	return link.speed > 0 && link.width && link.width <= 32 ? link : (struct link){ 0 };
}

/* GB/s each way. The first two generations spend a fifth on their line code. */
static double capacity(struct link link)
{
	return link.speed * link.width * (link.speed < 8 ? 0.8 : 128.0 / 130) / 8;
}

static struct link_text name_of(struct link link)
{
	static const double speeds[] = { 2.5, 5, 8, 16, 32, 64, 128 };
	unsigned int generation = 1;
	struct link_text name;

	while (generation < ARRAY_SIZE(speeds) && speeds[generation] <= link.speed)
		generation++;
	snprintf(name.text, sizeof(name.text), "PCIe %u x%u", generation, link.width);
	return name;
}

/* The slowest link between the slot and the CPU, or @link if that is slower. */
static struct link narrowest(const struct report *report, const char *device, struct link link)
{
	char dir[PATH_MAX];
	size_t length = snprintf(dir, sizeof(dir), "%s", device);

	/* The device's entry is a symbolic link into the tree of bridges. */
	for (int depth = 0; depth < DEEPEST; depth++) {
		struct link above;

		length += snprintf(dir + length, sizeof(dir) - length, "/..");
		above = read_link(report, dir, "current");
		if (!above.width)
			break;
		if (capacity(above) < capacity(link))
			link = above;
	}
	return link;
}

static void judge(struct report *report, const char *device, double rate, const char *measured)
{
	struct link now = read_link(report, device, "current");
	struct link card = read_link(report, device, "max"), both = card;
	struct link path = narrowest(report, device, now), slot;
	char above[PATH_MAX];

	snprintf(above, sizeof(above), "%s/..", device);
	slot = read_link(report, above, "max");
	if (slot.width)
		both = (struct link){ slot.speed < card.speed ? slot.speed : card.speed,
				      vm_min(slot.width, card.width) };
	if (capacity(now) < capacity(both))
		report_add(report, VERDICT_WARNING,
			   MOVE_IT
			   "reseat the card, and check its riser, the firmware's setting for "
			   "the slot, and whether another device shares its lanes",
			   "%s under load, where the GPU and its slot allow %s%s",
			   name_of(now).text, name_of(both).text, measured);
	else if (rate && rate < capacity(path) / 2)
		report_add(
			report, VERDICT_WARNING,
			"try again when nothing else uses the GPU; if it stays low, check the IOMMU "
			"(iommu=pt) and run on the GPU's NUMA node",
			"%s carries %.1f GB/s%s", name_of(path).text, capacity(path), measured);
	else if (capacity(path) < capacity(now))
		report_add(report, VERDICT_NOTE, MOVE_IT "use a slot that is wired to the CPU",
			   "%s, behind a bridge with %s%s", name_of(now).text, name_of(path).text,
			   measured);
	else if (capacity(both) < capacity(card))
		report_add(report, VERDICT_NOTE, MOVE_IT "use a faster slot, if there is one",
			   "%s, the slot's most, where the GPU could do %s%s", name_of(now).text,
			   name_of(card).text, measured);
	else
		report_add(report, VERDICT_OK, NULL, "%s, the GPU's most%s", name_of(now).text,
			   measured);
}

void check_link(struct report *report, const char *address, double rate)
{
	char device[96], measured[64] = "";

	snprintf(device, sizeof(device), "/sys/bus/pci/devices/%s", address);
	if (rate)
		snprintf(measured, sizeof(measured), "; copies to the GPU ran at %.1f GB/s", rate);
	if (strcmp(report_read(report, "%s/vendor", device).text, NVIDIA_VENDOR) == 0 &&
	    read_link(report, device, "current").width)
		judge(report, device, rate, measured);
	else
		report_add(report, VERDICT_NOTE, "on the host, nvidia-smi -q shows it",
			   "sysfs does not describe the link of %s%s", address, measured);
}
