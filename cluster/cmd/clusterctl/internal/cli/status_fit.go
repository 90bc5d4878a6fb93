package cli

import (
	"math"
	"strings"
)

// layout says how much of a status is shown.
type layout struct {
	width int
	// These are the most rows of each list.
	channels, copies, problems int
	// tight leaves out blank lines, and oneLine cuts each line at the width instead of wrapping it.
	tight, oneLine bool
	// membersBrief sums the members up in a line.
	membersBrief bool
}

// statusChannels is how many channels a status shows if there is room.
const statusChannels = 15

// wholeStatus is for a file or a pipe.
var wholeStatus = layout{width: math.MaxInt, channels: statusChannels, copies: math.MaxInt, problems: math.MaxInt}

// shrink gives up the least important thing that is left, and reports whether there was any.
func (l *layout) shrink() bool {
	const few = 3
	switch {
	case l.channels > few:
		l.channels--
	case l.copies > few:
		l.copies--
	case l.problems > few:
		l.problems--
	case !l.tight:
		l.tight = true
	case l.copies > 0:
		l.copies--
	case l.channels > 0:
		l.channels--
	case !l.membersBrief:
		l.membersBrief = true
	case l.problems > 1:
		l.problems--
	case !l.oneLine:
		l.oneLine = true
	default:
		return false
	}
	return true
}

// fitting lays out as much of the status as a screen has room for.
func (v *statusView) fitting(rows, columns int) string {
	width := max(columns-1, 1) // as in screen.frame
	l := layout{
		width:    width,
		channels: statusChannels,
		copies:   min(len(v.Recordings), rows),
		problems: min(len(v.Problems), rows),
	}
	for {
		lines := v.lines(l)
		text := strings.Join(lines, "\n") + "\n"
		if len(wrap(text, width)) <= rows {
			return text
		}
		if !l.shrink() {
			return strings.Join(lines[:min(len(lines), rows)], "\n") + "\n"
		}
	}
}
