package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

const copyNow = batch.Time(100 * time.Hour)

// copied is recording 1 with span 5 from position 0 on, after some changes.
func copied(changes ...func(*catalog.Recording)) *catalog.Recording {
	r := &catalog.Recording{ID: 1, Channel: "orders", Tag: 7, Spans: []catalog.Span{{ID: 5, Tag: 7}}}
	for _, change := range changes {
		change(r)
	}
	return r
}

func endedAt(end batch.Position) func(*catalog.Recording) {
	return func(r *catalog.Recording) { r.Stopped, r.Stop = true, end }
}

func startingAt(start batch.Position) func(*catalog.Recording) {
	return func(r *catalog.Recording) { r.Start, r.DeletedBelow = start, start }
}

func rewrittenFrom(at batch.Position, lost bool) func(*catalog.Recording) {
	return func(r *catalog.Recording) {
		r.Cuts = []catalog.Cut{{Index: 8, Position: at, Lost: lost}}
		r.Spans = append(r.Spans, catalog.Span{ID: 9, Tag: 7, First: at})
	}
}

func noticed(kind catalog.DelayKind, at batch.Position, ago time.Duration) func(*catalog.Recording) {
	return func(r *catalog.Recording) {
		r.Delayed = catalog.Delayed{Kind: kind, Position: at, Since: copyNow - batch.Time(ago)}
	}
}

func tellCopyPlan(plan CopyPlan) string {
	var parts []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	switch {
	case plan.Adopt != nil:
		entry := plan.Adopt.Entry
		add(true, "adopt")
		add(plan.Adopt.Afresh, "afresh at %d", plan.At)
		add(entry.Stopped, "stopped")
		add(entry.Rolled(), "rolled")
		add(plan.Unrolled, "unrolled")
		if entry.Relay != nil {
			add(entry.Relay.Until != catalog.Unbounded, "until %d", entry.Relay.Until)
		}
	case plan.Cut != nil:
		add(true, "cut at %d", plan.Cut.Position)
		add(plan.Cut.Kept, "keep")
	case plan.Drop != nil:
		add(true, "drop")
		add(plan.Drop.Keep, "keep")
	}
	add(plan.Stop, "hold")
	add(plan.TrimTo != 0, "trim to %d", plan.TrimTo)
	waited := time.Duration(copyNow - plan.Delayed.Since)
	add(plan.Delayed.Kind != "" && plan.TrimTo == 0, "%s %d waited %v", plan.Delayed.Kind, plan.Delayed.Position, waited)
	return strings.Join(parts, ", ")
}

// In every case the copy, if there is one, ends at position 50, and the delay is an hour.
func TestPlanCopy(t *testing.T) {
	const purge, front, cut = catalog.DelayedPurge, catalog.DelayedSegments, catalog.DelayedCut
	const soon, due = time.Minute, time.Hour
	rejoining := func(c *Copying) { c.Ours.Site.Rejoining = true }
	waived := func(c *Copying) { c.Ours.Site.Waived = copyNow }
	coldUpTo45 := func(r *catalog.Recording) { r.LocalFrom = 45 }
	rolled := func(r *catalog.Recording) { r.Chain, r.Next = 1, 2 }
	for name, test := range map[string]struct {
		ours, theirs *catalog.Recording
		adjust       func(*Copying)
		want         string
	}{
		"new":                {nil, copied(startingAt(20)), nil, "adopt, afresh at 20"},
		"new and stopped":    {nil, copied(endedAt(9)), nil, "adopt, afresh at 0, until 9"},
		"new and empty":      {nil, copied(endedAt(0)), nil, "adopt, afresh at 0, stopped"},
		"still to be copied": {copied(), copied(endedAt(60)), nil, "adopt, until 60"},
		"all copied":         {copied(), copied(endedAt(50)), nil, "adopt, stopped"},
		"rolled":             {copied(), copied(endedAt(50), rolled), nil, "adopt, unrolled, until 50"},
		"rolling here": {
			copied(), copied(endedAt(50), rolled), func(c *Copying) { c.SuccessorBegins = true }, "adopt, stopped, rolled",
		},
		"before days that are missing": {
			copied(), copied(endedAt(50), rolled), func(c *Copying) { c.Ours.LastRecording = 3 }, "adopt, stopped",
		},

		"purged":              {copied(), nil, nil, "hold, purge 50 waited 0s"},
		"purged a while ago":  {copied(noticed(purge, 50, soon)), nil, nil, "hold, purge 50 waited 1m0s"},
		"purged an hour ago":  {copied(noticed(purge, 50, due)), nil, nil, "drop"},
		"purged, but waived":  {copied(noticed(purge, 50, soon)), nil, waived, "drop"},
		"purged, in a switch": {copied(), nil, func(c *Copying) { c.Hurried = true }, "drop"},
		"purged after a trim": {copied(noticed(front, 10, due)), nil, nil, "hold, purge 50 waited 0s"},
		"unknown there":       {copied(noticed(purge, 50, due)), nil, func(c *Copying) { c.Theirs.LastRecording = 0 }, "drop, keep"},
		"only in the old one": {copied(), nil, rejoining, "drop, keep"},

		"trimmed":             {copied(), copied(startingAt(30)), nil, "adopt, purge_segments 30 waited 0s"},
		"trimmed since again": {copied(noticed(front, 10, due)), copied(startingAt(30)), nil, "adopt, trim to 10"},
		"attached again":      {copied(noticed(front, 10, due)), copied(), nil, "adopt"},
		"overtaken":           {copied(noticed(front, 10, due)), copied(startingAt(70)), nil, "hold, overtaken 70 waited 0s"},
		"overtaken long ago": {
			copied(noticed(catalog.DelayedOvertake, 70, due)), copied(startingAt(70)), nil, "adopt, afresh at 70",
		},

		"truncated further on":     {copied(), copied(rewrittenFrom(50, false)), nil, "adopt"},
		"truncated":                {copied(), copied(rewrittenFrom(40, false)), nil, "hold, truncation 40 waited 0s"},
		"truncated an hour ago":    {copied(noticed(cut, 40, due)), copied(rewrittenFrom(40, false)), nil, "cut at 40"},
		"truncated deeper since":   {copied(noticed(cut, 40, due)), copied(rewrittenFrom(9, false)), nil, "hold, truncation 9 waited 0s"},
		"lost an hour ago":         {copied(noticed(cut, 40, due)), copied(rewrittenFrom(40, true)), nil, "cut at 40, keep"},
		"lost to the old site":     {copied(), copied(rewrittenFrom(40, true)), rejoining, "cut at 40, keep"},
		"lost, and then truncated": {copied(), copied(rewrittenFrom(40, false)), rejoining, "cut at 40, keep"},
		"delayed before a rejoin": {
			copied(noticed(cut, 40, soon)), copied(rewrittenFrom(40, false)), rejoining, "hold, truncation 40 waited 1m0s",
		},
		"purged, and shared before a rejoin": {copied(endedAt(50)), nil, rejoining, "hold, purge 50 waited 0s"},
		"lost in the cold part": {
			copied(coldUpTo45, noticed(cut, 40, 9*due)), copied(rewrittenFrom(40, true)), nil, "hold, truncation 40 waited 9h0m0s",
		},
		"lost in the cold part, and waived": {
			copied(coldUpTo45, noticed(cut, 40, soon)), copied(rewrittenFrom(40, true)), waived, "cut at 40, keep",
		},
		"attached to a cold part": {copied(startingAt(10), coldUpTo45), copied(), nil, "hold, truncation 10 waited 0s"},
		"with another front": {
			copied(), copied(func(r *catalog.Recording) { r.Spans = []catalog.Span{{ID: 9}, {ID: 5, First: 30}} }), nil,
			"hold, truncation 0 waited 0s",
		},
		"another with its id": {copied(), copied(func(r *catalog.Recording) { r.Tag = 8 }), rejoining, "cut at 0, keep"},
	} {
		facts := Copying{Ours: &catalog.Catalog{}, Theirs: &catalog.Catalog{}, Recording: 1, End: 50, Now: copyNow}
		facts.Ours.Site.Delay, facts.Theirs.LastRecording = time.Hour, 1
		if test.ours != nil {
			facts.Ours.Recordings.Put(test.ours)
			facts.Ours.LastRecording = 1
		}
		if test.theirs != nil {
			facts.Theirs.Recordings.Put(test.theirs)
		}
		if test.adjust != nil {
			test.adjust(&facts)
		}
		if plan, _ := PlanCopy(facts); tellCopyPlan(plan) != test.want {
			t.Errorf("%s: got %q, want %q", name, tellCopyPlan(plan), test.want)
		}
	}
}
