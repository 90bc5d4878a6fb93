package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/client"
)

type integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64
}

func commas[N integer](n N) string { return humanize.Comma(int64(n)) }

func plural[N integer](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return commas(n) + " " + noun + "s"
}

func size(n int64) string { return strings.ReplaceAll(humanize.IBytes(uint64(n)), " ", "") }

func optional[N integer](n *N) string {
	if n == nil {
		return "-"
	}
	return commas(*n)
}

func age(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%dh", d/time.Hour)
}

// title names a recording in a sentence.
func title(recording client.Recording) string {
	return fmt.Sprintf("recording %d (%q)", recording.ID, recording.Channel)
}

func positions(start, end client.Position) string { return commas(start) + ".." + commas(end) }

// extent leaves out the end of a blocked recording, which is only a lower bound and would look like a loss.
func extent(state client.RecordingState, start, end client.Position) string {
	if state == client.RecordingBlocked {
		return commas(start) + "..?"
	}
	return positions(start, end)
}
