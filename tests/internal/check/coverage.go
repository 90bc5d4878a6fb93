package check

import (
	"fmt"
	"time"
)

// Coverage counts the paths that a history has taken and that chance might have left out.
type Coverage struct {
	Rolls, Commits, FencedCommits int
	// Crossings are the replays that began where only the cold store had the messages, and went on in a member's files.
	Crossings int
}

// Add counts another history in.
func (c *Coverage) Add(other Coverage) {
	c.Rolls += other.Rolls
	c.Commits += other.Commits
	c.FencedCommits += other.FencedCommits
	c.Crossings += other.Crossings
}

func (c Coverage) String() string {
	return fmt.Sprintf("%d rolls, %d cursors committed and %d fenced, %d replays from cold into local",
		c.Rolls, c.Commits, c.FencedCommits, c.Crossings)
}

// Coverage knows of a cold part only from the last listing before a replay.
func (h *History) Coverage() Coverage {
	days := h.days()
	c := Coverage{Rolls: len(days.ends)}
	for _, s := range h.Steps {
		switch {
		case s.Verb == Commit && s.Outcome == OK:
			c.Commits++
		case s.Verb == Commit && s.Outcome == Fenced:
			c.FencedCommits++
		}
	}
	sightings := map[Recording][]coldSighting{}
	for _, o := range h.Operations {
		for _, d := range filter(o.Answer, func(d Description) bool { return d.LocalFrom != 0 }) {
			chain := days.chainOf(d.ID)
			sightings[chain] = append(sightings[chain], coldSighting{o.Return, d.LocalFrom})
		}
	}
	for _, read := range h.Reads {
		var localFrom Position
		for _, sighting := range sightings[days.chainOf(read.Recording)] {
			if sighting.at < read.Call {
				localFrom = max(localFrom, sighting.localFrom)
			}
		}
		if read.From < localFrom && localFrom < read.end() {
			c.Crossings++
		}
	}
	return c
}

type coldSighting struct {
	at        time.Duration
	localFrom Position
}
