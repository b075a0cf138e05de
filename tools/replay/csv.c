// SPDX-License-Identifier: MIT
/*
 * Reads Azure's traces: CSV with ContextTokens and GeneratedTokens columns. The header is the first
 * line in which some delimiter shows both names; what is above it is a title.
 */
#include "replay/formats.h"

#include <csv.h>
#include <string.h>

#define TITLE_LINES_MAX 100
#define ROW_BYTES_MAX (16 << 20)
#define NO_COLUMN SIZE_MAX

static const char *const names[] = { "ContextTokens", "GeneratedTokens" };

struct header {
	char delimiter;
	size_t columns;
	size_t column[FIELD_OTHER]; /* of each field */
	bool repeats;               /* a count's column appears twice */
};

struct row {
	struct request request;
	size_t cells;
	size_t filled; /* up to the last cell that is not empty */
	size_t bytes;
	int counts;  /* a bit for each of the two that the row reaches */
	int headers; /* how many of them hold their column's name */
	struct vm_error error;
};

struct table {
	struct csv_parser parser;
	struct header header;
	struct row row;
	struct trace *trace;
	int err;
};

/* libcsv's default would trim tabs, and so drop the empty cells of a tab-separated row. */
static int is_space(unsigned char c)
{
	return c == ' ';
}

static void start_parser(struct csv_parser *parser, char delimiter, unsigned char options)
{
	csv_init(parser, options);
	csv_set_delim(parser, delimiter);
	csv_set_space_func(parser, is_space);
	csv_set_blk_size(parser, 1 << 16);
}

static void on_name(void *text, size_t length, void *data)
{
	struct header *header = data;
	enum field field = field_named(text, length);

	if (field != FIELD_OTHER) {
		header->repeats |= field != FIELD_TIME && header->column[field] != NO_COLUMN;
		header->column[field] = header->columns;
	}
	header->columns++;
}

/* Returns the bits, by enum field, of the counts that the line names, or -ENOMEM. */
static int try_header(const struct lines *lines, char delimiter, struct header *header)
{
	struct csv_parser parser;
	bool whole;

	*header = (struct header){ delimiter, .column = { NO_COLUMN, NO_COLUMN, NO_COLUMN } };
	start_parser(&parser, delimiter, 0);
	whole = csv_parse(&parser, lines->text, lines->length, on_name, NULL, header) ==
		lines->length;
	csv_fini(&parser, on_name, NULL, header);
	csv_free(&parser);
	/* A parser that is not strict stops for nothing else. */
	if (!whole)
		return vm_fail(ENOMEM, "out of memory for the trace");
	return (header->column[FIELD_PROMPT] != NO_COLUMN) << FIELD_PROMPT |
	       (header->column[FIELD_REPLY] != NO_COLUMN) << FIELD_REPLY;
}

static int find_header(struct lines *lines, struct header *header)
{
	const struct escaped first = escape(lines->text, lines->length);
	uint64_t first_line = lines->number, near_line = 0;
	const char *lacking = NULL;
	int more = 1;

	for (int i = 0; i < TITLE_LINES_MAX && more > 0; i++, more = lines_next(lines)) {
		for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
			int found = try_header(lines, *delimiter, header);

			if (found < 0)
				return found;
			if (found == (1 << FIELD_PROMPT | 1 << FIELD_REPLY))
				return 0;
			if (found && !lacking) {
				lacking = names[found == 1 << FIELD_PROMPT];
				near_line = lines->number;
			}
		}
	}
	if (more < 0)
		return more;
	if (lacking)
		return error_at(lines->name, near_line,
				vm_fail(EINVAL, "the header has no %s column", lacking));
	vm_error_set("\"%s\" starts neither a CSV trace, whose header names %s and %s, nor a JSONL "
		     "trace, with one object a line",
		     first.text, names[FIELD_PROMPT], names[FIELD_REPLY]);
	return error_at(lines->name, first_line, -EINVAL);
}

/* Times are not used, but a row of totals under the table must not pass for a request. */
static int check_time(const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		if (text[i] >= '0' && text[i] <= '9')
			return 0;
	}
	if (!length)
		return 0;
	return vm_fail(EINVAL, "TIMESTAMP is \"%s\", so the row is not a request: remove it",
		       escape(text, length).text);
}

static void on_cell(void *text, size_t length, void *data)
{
	struct table *table = data;
	const struct header *header = &table->header;
	struct row *row = &table->row;
	uint32_t *counts[] = { &row->request.prompt, &row->request.reply };
	/* Where commas part the cells, a quoted comma is not a decimal one. */
	char group = header->delimiter == ',' ? ',' : 0;
	size_t column = row->cells++;
	int err = 0;

	if (length)
		row->filled = row->cells;
	if (column == header->column[FIELD_TIME])
		err = check_time(text, length);
	for (enum field field = FIELD_PROMPT; field <= FIELD_REPLY; field++) {
		if (column != header->column[field])
			continue;
		row->counts |= 1 << field;
		err = field_count(names[field], length ? text : "", length, group, counts[field]);
		row->headers += err && field_named(text, length) == field;
	}
	if (err && !row->error.code)
		vm_error_save(&row->error, err);
}

static int finish_row(struct table *table)
{
	const struct header *header = &table->header;
	const struct row *row = &table->row;

	/* An empty row, or the header of a second file that was joined on. */
	if (!row->filled || row->headers == 2)
		return 0;
	if (row->filled > header->columns)
		return vm_fail(EINVAL, "the row has %zu cells, but the header has %zu", row->filled,
			       header->columns);
	if (row->error.code)
		return vm_error_raise(&row->error);
	for (enum field field = FIELD_PROMPT; field <= FIELD_REPLY; field++) {
		if (!(row->counts & 1 << field))
			return vm_fail(EINVAL, "the row ends before its %s", names[field]);
	}
	return trace_add(table->trace, &row->request);
}

static void on_row(int terminator, void *data)
{
	struct table *table = data;

	table->err = finish_row(table);
	table->row = (struct row){ 0 };
}

static int feed_line(struct table *table, struct lines *lines)
{
	struct row *row = &table->row;
	size_t length = lines->length + 1;
	uint64_t line;

	/* A row goes on over several lines while a quote is open. */
	if (!row->request.line)
		row->request.line = lines->number;
	line = row->request.line;
	row->bytes += length;
	lines->text[lines->length] = '\n';
	if (row->bytes > ROW_BYTES_MAX)
		table->err = vm_fail(EINVAL, "a quote is never closed");
	else if (csv_parse(&table->parser, lines->text, length, on_cell, on_row, table) == length)
		return table->err ? error_at(lines->name, line, table->err) : 0;
	else if (csv_error(&table->parser) == CSV_EPARSE)
		table->err = vm_fail(EINVAL, "a quote is out of place in cell %zu", row->cells + 1);
	else
		table->err = vm_fail(ENOMEM, "out of memory for the trace");
	return error_at(lines->name, line, table->err);
}

int read_csv(struct trace *trace, struct lines *lines, uint64_t limit)
{
	struct table table = { .trace = trace };
	int err = find_header(lines, &table.header);

	if (err)
		return err;
	if (table.header.repeats)
		return error_at(lines->name, lines->number,
				vm_fail(EINVAL, "two columns give the same count: remove one"));
	start_parser(&table.parser, table.header.delimiter, CSV_STRICT | CSV_REPALL_NL);
	while (!err && trace->count < limit && (err = lines_next(lines)) > 0)
		err = feed_line(&table, lines);
	if (!err && table.row.request.line)
		err = error_at(lines->name, table.row.request.line,
			       vm_fail(EINVAL, "a quote is never closed"));
	csv_free(&table.parser);
	return err;
}
