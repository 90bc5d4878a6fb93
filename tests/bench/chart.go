package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const margin, panelWidth, panelHeight, labelWidth, longestBar, pitch = 16, 390, 121, 112, 185, 21

// A bar is one system's median in one panel.
type bar struct {
	label, colour string
	value         float64
}

// chart draws the medians of the headline rows, each on its own linear scale from zero. It is empty
// if there are none.
func (r *report) chart() string {
	shown := slices.DeleteFunc(slices.Clone(r.Results), func(result *result) bool {
		return !result.Chart || len(result.Sides) == 0
	})
	if len(shown) == 0 {
		return ""
	}
	var svg strings.Builder
	width, height := 2*margin+2*panelWidth, margin+(len(shown)+1)/2*panelHeight+26
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d"
 role="img" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Tapedeck side by side</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
`, width, height)
	for i, result := range shown {
		drawPanel(&svg, margin+i%2*panelWidth, margin+i/2*panelHeight+12, result.row, r.bars(result))
	}
	fmt.Fprintf(&svg, `<text x="%d" y="%d" font-size="11" fill="#59636e">`, margin, height-12)
	fmt.Fprintf(&svg, "Three members and the client on %s. Medians of %d rounds. ",
		html.EscapeString(r.Machine), r.Rounds)
	svg.WriteString("The floor is a bare relay. Only the first bar has TLS.</text>\n</svg>\n")
	return svg.String()
}

// bars leaves out the last release, since the chart is the README's, which compares systems.
func (r *report) bars(of *result) (bars []bar) {
	add := func(label, colour string, s series) {
		if s.Rounds != nil {
			bars = append(bars, bar{label: label, colour: colour, value: s.Median})
		}
	}
	for _, twin := range r.Results {
		if twin.ID == of.WithTLS {
			add(ours+", TLS", "#0969da", twin.Sides[ours])
		}
	}
	add(ours+", plain", "#80b8f5", of.Sides[ours])
	add(floor, "#afb8c1", of.Sides[floor])
	add(theirs, "#bc6c25", of.Sides[theirs])
	return bars
}

func drawPanel(svg *strings.Builder, x, y int, measure row, bars []bar) {
	better := "lower"
	if measure.Unit == "MB/s" {
		better = "higher"
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan>`, x, y, html.EscapeString(measure.Title))
	fmt.Fprintf(svg, `<tspan dx="8" fill="#59636e">%s is better</tspan></text>`+"\n", better)

	longest := 0.0
	for _, b := range bars {
		longest = max(longest, b.value)
	}
	for _, b := range bars {
		y += pitch
		length := max(1, int(longestBar*b.value/longest))
		fmt.Fprintf(svg, `<text x="%d" y="%d">%s</text>`, x, y, b.label)
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="15" fill="%s"/>`, x+labelWidth, y-12, length, b.colour)
		fmt.Fprintf(svg, `<text x="%d" y="%d">%s %s</text>`+"\n",
			x+labelWidth+length+6, y, figure(b.value), html.EscapeString(measure.Unit))
	}
}
