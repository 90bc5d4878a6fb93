package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"
)

// page is text for people. Whatever is put on it is escaped, and rows line up as a table.
type page struct{ out *tabwriter.Writer }

func (p page) linef(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

func (p page) row(cells ...string) {
	for i, cell := range cells {
		if i > 0 {
			fmt.Fprint(p.out, "\t")
		}
		fmt.Fprint(p.out, escape(cell))
	}
	fmt.Fprintln(p.out)
}

// report prints value as JSON if that was asked for, and otherwise what render puts on the page.
func report[T any](a *app, value T, render func(page)) error {
	if !a.json {
		return a.print(render)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(append(escapeJSON(encoded), '\n'))
	return outputFailed(err)
}

func (a *app) print(render func(page)) error { return a.write(layOut(render)) }

func layOut(render func(page)) string {
	var text strings.Builder
	p := page{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	render(p)
	_ = p.out.Flush() // into memory
	return text.String()
}

func (a *app) write(text string) error {
	_, err := io.WriteString(a.stdout, text)
	return outputFailed(err)
}

// notef writes one line to standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, escape(fmt.Sprintf(format, args...)))
}

// escape spells out whatever a terminal would act on or hide.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// escapeJSON does the same for the characters that compact JSON leaves bare, such as C1 controls.
func escapeJSON(encoded []byte) (out []byte) {
	for _, r := range string(encoded) {
		if strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
