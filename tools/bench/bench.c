// SPDX-License-Identifier: MIT
/* vmem bench: runs one of the registered benchmarks, and prints its rows. */
#include "bench/bench.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct bench *benches; /* by name */

void bench_register(struct bench *bench)
{
	struct bench **link = &benches;

	while (*link && strcmp((*link)->name, bench->name) < 0)
		link = &(*link)->next;
	bench->next = *link;
	*link = bench;
}

static int compare_values(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double bench_quantile(double *values, size_t count, double fraction)
{
	if (!count)
		return 0;
	qsort(values, count, sizeof(*values), compare_values);
	return values[vm_max((uint64_t)ceil(fraction * (double)count), 1) - 1];
}

static void append(struct bench_run *run, const char *key, json_t *value)
{
	if (json_array_append_new(json_object_get(run->report, key), value) != 0)
		run->incomplete = true;
}

/* JSON has no infinity and no NaN. */
static json_t *figure(double value)
{
	return isfinite(value) ? json_real(value) : json_null();
}

void bench_report(struct bench_run *run, const struct bench_row *row)
{
	double baseline = row->baseline ? row->baseline_value : NAN;

	append(run, "rows",
	       json_pack("{ss so ss ss? so so}", "name", row->name, "value", figure(row->value),
			 "unit", row->unit, "baseline", row->baseline, "baseline_value",
			 figure(baseline), "ratio", figure(row->value / baseline)));
}

void bench_note(struct bench_run *run, const char *format, ...)
{
	char text[VM_ERROR_MAX];
	va_list args;
	bool utf8;
	json_t *note;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	/* A note may hold a user's path, which can be any bytes. */
	note = json_string(text);
	utf8 = note != NULL;
	json_decref(note);
	for (unsigned char *c = (unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c == 0x7f || (*c > 0x7f && !utf8))
			*c = '?';
	}
	append(run, "notes", json_string(text));
}

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "-";
}

static void print_figure(const json_t *row, const char *key, int width)
{
	const json_t *value = json_object_get(row, key);
	double number = json_number_value(value);
	int decimals = (fabs(number) < 1000) + (fabs(number) < 100) + (fabs(number) < 10);

	if (json_is_null(value))
		printf("  %*s", width, "-");
	else
		printf("  %*.*f", width, decimals, number);
}

static int column_width(const json_t *rows, const char *key)
{
	size_t width = strlen(key);

	for (size_t i = 0; i < json_array_size(rows); i++)
		width = vm_max(width, strlen(text_of(json_array_get(rows, i), key)));
	return (int)width;
}

static void print_table(const json_t *report)
{
	const json_t *rows = json_object_get(report, "rows");
	const json_t *notes = json_object_get(report, "notes");
	int name = column_width(rows, "name"), unit = column_width(rows, "unit");

	printf("%-*s  %10s  %10s  %-*s  %7s  %s\n", name, text_of(report, "benchmark"), "vmem",
	       "baseline", unit, "unit", "ratio", "the baseline is");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);

		printf("%-*s", name, text_of(row, "name"));
		print_figure(row, "value", 10);
		print_figure(row, "baseline_value", 10);
		printf("  %-*s", unit, text_of(row, "unit"));
		print_figure(row, "ratio", 7);
		printf("  %s\n", text_of(row, "baseline"));
	}
	for (size_t i = 0; i < json_array_size(notes); i++)
		printf("%s%s\n", i ? "" : "\n", json_string_value(json_array_get(notes, i)));
}

static int measure_on_gpu(const struct bench *bench, struct bench_run *run)
{
	char name[128];
	int err = vm_gpu_open(0, &run->gpu);

	if (err)
		return err;
	err = VM_CU(run->gpu.cu, DeviceGetName, name, sizeof(name), run->gpu.device);
	if (!err)
		err = vm_gpu_enter(&run->gpu);
	if (err)
		goto close;
	json_object_set_new(run->report, "backend",
			    json_string(run->gpu.cu->simulated ? "sim" : "cuda"));
	json_object_set_new(run->report, "device", json_string(name));
	if (run->gpu.cu->simulated)
		bench_note(run, SIMULATED_TIMINGS);
	else
		bench_note(run, "Measured on %s.", name);
	err = bench->measure(run);
	vm_gpu_leave(&run->gpu);
close:
	vm_gpu_close(&run->gpu);
	return err;
}

static int run_bench(const struct bench *bench, int argc, char **argv)
{
	char command[64];
	const struct usage usage = {
		.command = command,
		.operand = bench->operand,
		.about = bench->about ? bench->about : bench->summary,
		.examples = bench->examples,
		.flags = bench->flags,
	};
	struct bench_run run = { 0 };
	struct arguments arguments;
	int status, err;

	snprintf(command, sizeof(command), "bench %s", bench->name);
	if (!flags_parse(&usage, argc, argv, &arguments, &status))
		return status;
	run.operand = arguments.operand;
	run.report = json_pack("{ss s[] s[]}", "benchmark", bench->name, "rows", "notes");
	err = bench->needs_gpu ? measure_on_gpu(bench, &run) : bench->measure(&run);
	if (!err && run.incomplete)
		err = vm_fail(ENOMEM, "out of memory for the report");
	if (!err && arguments.json)
		err = command_print_json(json_incref(run.report));
	else if (!err)
		print_table(run.report);
	json_decref(run.report);
	return err ? command_failed() : STATUS_OK;
}

static void print_help(FILE *out)
{
	fputs("Usage: vmem bench NAME [flags]\n"
	      "\n"
	      "Measures one part of vmem, and its baseline in the same run.\n"
	      "\n"
	      "Benchmarks:\n",
	      out);
	for (const struct bench *bench = benches; bench; bench = bench->next)
		fprintf(out, "  %-10s %s\n", bench->name, bench->summary);
	fputs("\n"
	      "Examples:\n"
	      "  vmem bench attention\n"
	      "  vmem bench disk --spill-dir /mnt/ssd --json\n"
	      "  vmem bench paging --help\n",
	      out);
}

static const struct bench *find_bench(const char *name)
{
	const struct bench *bench = benches;

	while (bench && strcmp(bench->name, name) != 0)
		bench = bench->next;
	return bench;
}

int bench_main(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return STATUS_USAGE;
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
		print_help(stdout);
		return STATUS_OK;
	}
	/* Flags may come before the name too. */
	for (int i = 1; i < argc; i++) {
		const struct bench *bench = find_bench(argv[i]);

		if (bench) {
			memmove(&argv[2], &argv[1], (i - 1) * sizeof(*argv));
			return run_bench(bench, argc - 1, argv + 1);
		}
		if (argv[1][0] != '-')
			break;
	}
	vm_error_set("\"%.64s\" is not a benchmark", argv[1]);
	return command_misused("bench");
}
