package cli

import (
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

const (
	columnGap = 2
	// leastNameWidth is what a table leaves of its names before it gives up other columns.
	leastNameWidth = 24
)

// table is a header and rows that can be fitted to a screen. Its first column names the rows, and the others
// matter less from left to right. Unlike a page's rows, it knows that some characters take two columns.
type table [][]string

func (t *table) add(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = escape(cell)
	}
	*t = append(*t, row)
}

// lines lays the table out within a width. It shortens long names first, and then leaves out columns.
func (t table) lines(width int) (lines []string) {
	if len(t) == 0 {
		return nil
	}
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i := range widths {
			widths[i] = max(widths[i], runewidth.StringWidth(row[i]))
		}
	}
	roomForNames := width
	for _, w := range widths[1:] {
		roomForNames -= columnGap + w
	}
	for len(widths) > 1 && roomForNames < min(widths[0], leastNameWidth, width/2) {
		roomForNames += columnGap + widths[len(widths)-1]
		widths = widths[:len(widths)-1]
	}
	widths[0] = min(widths[0], roomForNames)

	for _, row := range t {
		cells := slices.Clone(row[:len(widths)])
		for i, w := range widths {
			cells[i] = runewidth.FillRight(shorten(cells[i], w), w)
		}
		lines = append(lines, strings.TrimRight(strings.Join(cells, strings.Repeat(" ", columnGap)), " "))
	}
	return lines
}

// shorten cuts from the middle, since names often differ only at one end.
func shorten(text string, width int) string {
	whole := runewidth.StringWidth(text)
	if whole <= width {
		return text
	}
	tail := max(width-1, 0) / 2
	return runewidth.Truncate(text, width-tail, "…") + runewidth.TruncateLeft(text, whole-tail, "")
}

func (p page) lines(lines []string) {
	for _, line := range lines {
		p.row(line)
	}
}
