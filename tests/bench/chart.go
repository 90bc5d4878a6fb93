package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws the medians of the headline rows, each on its own linear scale from zero. It is empty
// if there are none.
func (r *report) chart() string {
	const margin, panelWidth, panelHeight, labelWidth, longestBar, pitch = 16, 390, 100, 76, 215, 21
	shown := slices.DeleteFunc(slices.Clone(r.Results), func(result *result) bool { return !result.Chart || len(result.Sides) == 0 })
	if len(shown) == 0 {
		return ""
	}
	var svg strings.Builder
	width, height := 2*margin+2*panelWidth, margin+(len(shown)+1)/2*panelHeight+26
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Tapedeck side by side</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
`, width, height)
	for i, result := range shown {
		x, y := margin+i%2*panelWidth, margin+i/2*panelHeight+12
		better, longest := "lower", 0.0
		if result.Unit == "MB/s" {
			better = "higher"
		}
		for _, s := range result.Sides {
			longest = max(longest, s.Median)
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan><tspan dx="8" fill="#59636e">%s is better</tspan></text>`+"\n",
			x, y, html.EscapeString(result.Title), better)
		for _, side := range r.columns {
			s, measured := result.Sides[side]
			// The chart is the README's, which compares systems and not releases.
			if !measured || side == lastRelease {
				continue
			}
			y += pitch
			bar, colour := max(1, int(longestBar*s.Median/longest)), map[string]string{ours: "#0969da", theirs: "#bc6c25"}[side]
			if colour == "" {
				colour = "#afb8c1"
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="15" fill="%s"/><text x="%d" y="%[2]d">%[9]s %s</text>`+"\n",
				x, y, side, x+labelWidth, y-12, bar, colour, x+labelWidth+bar+6, figure(s.Median), html.EscapeString(result.Unit))
		}
	}
	fmt.Fprintf(&svg, `<text x="%d" y="%d" font-size="11" fill="#59636e">Three members and the client on %s. Medians of %d rounds. The floor is a bare relay.</text>
</svg>
`, margin, height-12, html.EscapeString(r.Machine), r.Rounds)
	return svg.String()
}
