package rules_test

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

func (w *world) crash() {
	m := w.anyMember()
	w.note("%s crashes", m.id)
	w.halt(m)
}

// halt ends a member's process, with all that it kept in memory.
func (w *world) halt(m *member) {
	m.up = false
	m.epoch = nil
	if w.elected == m {
		w.elected = nil
	}
	for r := range m.known.Recordings.All() {
		m.copyOf(r.ID).detach(r)
	}
}

// losePower hits one member, and sometimes its neighbours too. At level 0 each loses some of what it
// had not synced, and cannot tell how much.
func (w *world) losePower() {
	for hit := true; hit; hit = w.oneIn(2) {
		m := w.anyMember()
		w.halt(m)
		for r := range m.known.Recordings.All() {
			own := m.copyOf(r.ID)
			if r.SyncLevel == catalog.SyncNone {
				own.cutAt(w.between(own.synced, own.end()))
				own.synced = own.end()
				own.suspect = true
				w.note("%s loses power, and keeps recording %d up to %d", m.id, r.ID, own.end())
			}
		}
	}
}

// loseDisk ends a member for good. It spares a cluster that could not be expected to survive that.
func (w *world) loseDisk() {
	anotherIsGone := slices.ContainsFunc(w.members, func(m *member) bool { return m.gone && w.seats.Has(m.id) })
	if anotherIsGone || w.catalog.Change != nil || len(w.voters()) < 3 {
		return
	}
	m := w.anyMember()
	w.note("%s loses its disk", m.id)
	w.halt(m)
	m.gone = true
}

func (w *world) restart() {
	for _, m := range w.members {
		if !m.up && !m.gone && w.oneIn(2) {
			w.note("%s starts", m.id)
			m.up = true
		}
	}
}

func (w *world) partition() {
	m := w.anyMember()
	w.note("%s is cut off, with any others that are", m.id)
	m.cutOff = true
}

func (w *world) mendNetwork() {
	for _, m := range w.members {
		if m.cutOff {
			w.note("%s is no longer cut off", m.id)
			m.cutOff = false
		}
	}
}
