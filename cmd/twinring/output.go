package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Keys, values, arguments and servers' replies can hold a terminal's control
// codes, so all that is printed passes through this file.

type output struct{ json bool }

// A report is a command's result. Its fields are its JSON form.
type report interface{ writeText(w io.Writer) }

func (o output) print(r report) error {
	var text strings.Builder
	if o.json {
		encoded, err := json.Marshal(r)
		if err != nil {
			return err
		}
		text.WriteString(printableJSON(string(encoded)) + "\n")
	} else {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		r.writeText(table)
		_ = table.Flush() // into memory
	}
	_, err := os.Stdout.WriteString(text.String())
	return err
}

// row writes one line. Neighbouring rows of several cells line up as a table.
func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

func linef(w io.Writer, format string, args ...any) { row(w, fmt.Sprintf(format, args...)) }

func warn(format string, args ...any) { linef(os.Stderr, "twinring: "+format, args...) }

// printable writes control characters and stray bytes as Go would escape them.
func printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// printableJSON escapes what encoding/json lets through, such as the 8-bit control codes.
func printableJSON(encoded string) string {
	var b strings.Builder
	for _, r := range encoded {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
