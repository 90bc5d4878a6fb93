package producers

import (
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// These keep producers that have come and gone from filling the table. What they drop is never guessed at
// later: a resend that the table cannot place is refused.

const (
	// lightRuns is the size up to which a table is not worth thinning: about 5 KiB.
	lightRuns = 1024
	// The most recent of the departed producers may only be reconnecting. So many anonymous ones stay, and
	// so many runs besides the newest of each producer.
	departedAnonymous = 256
	departedRuns      = 512
)

// End returns the position after a producer's newest message, if the table knows it.
func (t *Table) End(id batch.ProducerID) (end batch.Position, known bool) {
	if _, known := t.runs[id]; !known {
		return 0, false
	}
	return t.newest(id).end(), true
}

// ReachesBackTo reports whether Clip to a position leaves a producer with its true next number.
func (t *Table) ReachesBackTo(id batch.ProducerID, position batch.Position) bool {
	runs := t.runs[id]
	return len(runs) == 0 || runs[0].sequence == 0 || runs[0].position <= position
}

// Thinned returns the table with only the runs that end after a position, and each producer's last one
// before those. That one says in which earlier table the rest are: see Wanted. A light table is returned
// as it is.
func (t *Table) Thinned(before batch.Position) Table {
	total := 0
	for _, runs := range t.runs {
		total += len(runs)
	}
	thin := *t
	if total <= lightRuns {
		return thin
	}
	thin.runs = make(map[batch.ProducerID][]run, len(t.runs))
	for id, runs := range t.runs {
		for len(runs) > 1 && runs[1].end() <= before {
			runs = runs[1:]
		}
		thin.runs[id] = slices.Clone(runs)
	}
	return thin
}

// Wanted reports whether a producer's window has room for earlier runs. They are in the table of the
// segment that holds the position.
func (t *Table) Wanted(id batch.ProducerID) (at batch.Position, wanted bool) {
	runs := t.runs[id]
	if len(runs) == 0 {
		return 0, false
	}
	return runs[0].position, len(runs) < window && runs[0].sequence > 0
}

// Recall fills a producer's window with the runs that lead up to it in another table of the same log.
// It reports whether there were any.
func (t *Table) Recall(id batch.ProducerID, from *Table) bool {
	runs := t.runs[id]
	if len(runs) == 0 {
		return false
	}
	others := from.runs[id]
	at := slices.IndexFunc(others, func(r run) bool {
		return r.next() == runs[0].sequence && r.position < runs[0].position
	})
	earlier := others[max(at+1-(window-len(runs)), 0) : at+1]
	if len(earlier) == 0 {
		return false
	}
	t.runs[id] = slices.Concat(earlier, runs)
	return true
}

// RecallAll is Recall for every producer.
func (t *Table) RecallAll(from *Table) {
	for id := range t.runs {
		t.Recall(id, from)
	}
}

// Drop removes the producers that can never send again.
func (t *Table) Drop(released func(batch.ProducerID) bool) {
	maps.DeleteFunc(t.runs, func(id batch.ProducerID, _ []run) bool { return id.Named() && released(id) })
}

// Shed keeps little of the producers that have departed. A named one always keeps its next number.
func (t *Table) Shed(departed func(batch.ProducerID) bool) {
	anonymous, spareRuns := 0, departedRuns
	for _, id := range slices.Backward(t.quietestFirst()) {
		if !departed(id) {
			continue
		}
		if !id.Named() {
			anonymous++
		}
		if !id.Named() && anonymous > departedAnonymous {
			t.forget(id)
			continue
		}
		extra := min(len(t.runs[id])-1, spareRuns)
		spareRuns -= extra
		t.keepNewest(id, 1+extra)
	}
}

// ShedAs drops what Shed has dropped from another table, which is as of a position. Producers that have
// written since stay as they are.
func (t *Table) ShedAs(shed *Table, asOf batch.Position) {
	for id := range t.runs {
		kept := len(shed.runs[id])
		switch {
		case t.newest(id).end() > asOf:
		case kept > 0:
			t.keepNewest(id, kept)
		case !id.Named():
			t.forget(id)
		}
	}
}

// KeepNumbers keeps only the next numbers of the named producers that are wanted, for a log that takes no more.
func (t *Table) KeepNumbers(wanted func(batch.ProducerID) bool) {
	for id := range t.runs {
		switch {
		case !id.Named():
			t.forget(id)
		case wanted(id):
			t.keepNewest(id, 1)
		default:
			delete(t.runs, id)
		}
	}
}

// AddIdle takes from a later table the named producers that this one lacks, and that have written nothing since
// a position.
func (t *Table) AddIdle(from *Table, since batch.Position) {
	for id, runs := range from.runs {
		if _, known := t.runs[id]; !known && id.Named() && from.newest(id).end() <= since {
			t.put(id, slices.Clone(runs))
		}
	}
}

func (t *Table) keepNewest(id batch.ProducerID, count int) {
	if runs := t.runs[id]; len(runs) > count {
		t.runs[id] = slices.Clone(runs[len(runs)-count:])
	}
}
