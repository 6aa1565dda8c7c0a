// Package sheet reads a table as a spreadsheet saves it: with any usual
// separator, a title above the header, and empty rows.
package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"nightgrid/internal/textfile"
)

// maxTitle bounds the rows above the header.
const maxTitle = 20

// Column is one that the caller wants.
type Column struct {
	// Names are its headings, best first, in lower case and without punctuation.
	Names    []string
	Required bool
}

// Row has one cell for each Column, which is empty if the table lacks that.
type Row struct {
	Line  int
	Cells []string
}

// Read returns the rows beneath the header that hold anything.
func Read(text string, columns ...Column) ([]Row, error) {
	text = textfile.Lines(text)
	for _, separator := range ",;\t|" {
		table := csv.NewReader(strings.NewReader(text))
		table.Comma, table.FieldsPerRecord, table.TrimLeadingSpace = separator, -1, separator != '\t'
		for range maxTitle {
			header, err := table.Read()
			if places, found := locate(header, columns); err == nil && found {
				return readRows(table, header, places)
			}
		}
	}
	var required []string
	for _, column := range columns {
		if column.Required {
			required = append(required, column.Names[0])
		}
	}
	return nil, fmt.Errorf("no row names the columns; save it as CSV, with a first row that has: %s", strings.Join(required, ", "))
}

func plain(heading string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(heading), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "")
}

func locate(header []string, columns []Column) (places []int, found bool) {
	for _, column := range columns {
		at := -1
		for i := 0; at < 0 && i < len(column.Names); i++ {
			at = slices.IndexFunc(header, func(heading string) bool { return plain(heading) == column.Names[i] })
		}
		if at < 0 && column.Required {
			return nil, false
		}
		places = append(places, at)
	}
	return places, true
}

func readRows(table *csv.Reader, header []string, places []int) (rows []Row, err error) {
	for _, at := range places {
		if at >= 0 && slices.ContainsFunc(header[at+1:], func(other string) bool { return plain(other) == plain(header[at]) }) {
			return nil, fmt.Errorf("two columns are called %.40q; rename the one that is not meant", header[at])
		}
	}
	for {
		record, err := table.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; save it again from the spreadsheet", err)
		}
		row := Row{Cells: make([]string, len(places))}
		row.Line, _ = table.FieldPos(0)
		for i, at := range places {
			if at >= 0 && at < len(record) {
				row.Cells[i] = strings.TrimSpace(record[at])
			}
		}
		if strings.TrimSpace(strings.Join(record, "")) != "" && !slices.Equal(record, header) {
			rows = append(rows, row)
		}
	}
}
