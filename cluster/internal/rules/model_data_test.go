package rules_test

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// messageBytes is large, so that a leader that lacks a few messages is far behind.
const messageBytes = 16 << 20

// message stands for a batch. Its position is its place in a log.
type message struct {
	span   batch.SpanID
	serial int // no two messages have the same
}

func isValid(r *catalog.Recording, at batch.Position, msg message) bool {
	_, owned := r.Owns(batch.Header{First: at, Count: 1, Span: msg.span, Tag: r.Tag})
	return owned
}

type member struct {
	id catalog.MemberID
	up bool
	// gone means that it will never run again.
	gone   bool
	cutOff bool
	// known is the newest catalog that it has applied.
	known  *catalog.Catalog
	copies [2]recordingCopy
	// epoch is set while it believes that it leads.
	epoch      *epoch
	handedOver bool
}

// recordingCopy is what one member has of one recording.
type recordingCopy struct {
	log     []message
	synced  batch.Position
	suspect bool
	// currentAt is how much the member must hold to be current and trusted, or Unbounded if nobody has said.
	currentAt batch.Position
}

// newID makes an id for a name, or for a name that is new too.
func (w *world) newID(name string) catalog.MemberID {
	number := len(w.members) + 1
	if name == "" {
		name = fmt.Sprint("n", number)
	}
	return catalog.MemberID(fmt.Sprint(name, ".", number))
}

func (w *world) addMember(id catalog.MemberID) *member {
	m := &member{id: id, up: true, known: &catalog.Catalog{}}
	w.members = append(w.members, m)
	return m
}

func (w *world) member(id catalog.MemberID) *member {
	return w.members[slices.IndexFunc(w.members, func(m *member) bool { return m.id == id })]
}

func (m *member) reaches(other *member) bool { return m.up && other.up && m.cutOff == other.cutOff }

func (m *member) copyOf(id catalog.RecordingID) *recordingCopy { return &m.copies[id-1] }

// recording is nil if the member has not heard of it.
func (m *member) recording(id catalog.RecordingID) *catalog.Recording {
	if int(id) > m.known.Recordings.Len() {
		return nil
	}
	return m.known.Recordings.Get(id)
}

func (m *member) holding(r *catalog.Recording) api.Holding {
	own := m.copyOf(r.ID)
	return api.Holding{
		Recording: r.ID,
		Held:      own.end(),
		Bytes:     int64(own.end()) * messageBytes,
		Suspect:   own.suspect,
		Current:   own.isCurrent(r),
	}
}

func (c *recordingCopy) end() batch.Position { return batch.Position(len(c.log)) }

func (c *recordingCopy) add(r *catalog.Recording, msg message) {
	c.log = append(c.log, msg)
	if r.SyncLevel != catalog.SyncNone {
		c.synced = c.end()
	}
}

func (c *recordingCopy) cutAt(end batch.Position) {
	c.log = c.log[:end]
	c.synced = min(c.synced, end)
}

// detach forgets what a leader has said of the recording's end.
func (c *recordingCopy) detach(r *catalog.Recording) {
	c.currentAt = catalog.Unbounded
	if r.Stopped {
		c.currentAt = r.Stop
	}
}

func (c *recordingCopy) isCurrent(r *catalog.Recording) bool {
	if r.Stopped {
		return c.synced >= c.currentAt
	}
	return c.end() >= c.currentAt
}

func (w *world) considerTrust(m *member, r *catalog.Recording) {
	own := m.copyOf(r.ID)
	if own.suspect && own.isCurrent(r) {
		own.suspect = false
		w.note("%s is trusted again in recording %d", m.id, r.ID)
		w.reach("trusted again")
	}
}

func (w *world) learn() {
	if m := w.anyMember(); w.elected != nil && m.reaches(w.elected) {
		w.apply(m)
	}
}

// apply brings a member to the newest catalog, and cuts whatever that disowns.
func (w *world) apply(m *member) {
	if m.known == w.catalog {
		return
	}
	w.note("%s applies entry %d", m.id, w.catalog.Index)
	for r := range w.catalog.Recordings.All() {
		own, before := m.copyOf(r.ID), m.recording(r.ID)
		newSpan := before == nil || before.LastSpan().ID != r.LastSpan().ID
		running := w.catalog.Running(r)
		if newSpan || !running {
			own.detach(r)
			w.cutInvalidTail(m, r)
		}
		if newSpan && running && m.leadsIn(r.LastSpan().Epoch) {
			own.currentAt = r.LastSpan().First
			m.epoch.acknowledged[r.ID] = rules.Reached{}
		}
		w.considerTrust(m, r)
	}
	m.known = w.catalog
	if !m.leadsIn(m.known.Epoch.Number) {
		m.epoch = nil
	}
}

func (w *world) cutInvalidTail(m *member, r *catalog.Recording) {
	own := m.copyOf(r.ID)
	for at := range own.end() {
		if !isValid(r, at, own.log[at]) {
			own.cutAt(at)
			w.note("%s cuts recording %d at %d", m.id, r.ID, at)
			w.reach("tail cut")
			return
		}
	}
}

// fetch copies the messages, up to a position, that the receiver's catalog finds valid. It may be interrupted.
func (w *world) fetch(to, from *member, id catalog.RecordingID, upTo batch.Position) {
	r, own, theirs := to.recording(id), to.copyOf(id), from.copyOf(id)
	upTo = min(upTo, theirs.end())
	if !to.reaches(from) || own.end() >= upTo {
		return
	}
	if w.mishap(3) {
		upTo = w.between(own.end(), upTo-1)
		w.reach("interrupted copy")
	}
	for own.end() < upTo && isValid(r, own.end(), theirs.log[own.end()]) {
		own.add(r, theirs.log[own.end()])
	}
	w.note("%s has recording %d up to %d, from %s", to.id, id, own.end(), from.id)
}

// catchUp has a member copy from any other, as it does to catch up from a peer's segments.
func (w *world) catchUp() {
	m, source := w.anyMember(), w.anyMember()
	r := m.recording(w.anyRecording())
	if !m.up || r == nil {
		return
	}
	w.fetch(m, source, r.ID, r.Settled())
	if own := m.copyOf(r.ID); r.Stopped && own.end() >= r.Stop {
		own.synced = own.end()
	}
	w.considerTrust(m, r)
}

func (w *world) writeBack() {
	own := w.anyMember().copyOf(w.anyRecording())
	own.synced = w.between(own.synced, own.end())
}

// anyRunningSpan returns a member that believes it leads, and a recording that it has started.
func (w *world) anyRunningSpan() (*member, *catalog.Recording, bool) {
	leaders := slices.DeleteFunc(slices.Clone(w.members), func(m *member) bool { return m.epoch == nil })
	if len(leaders) == 0 {
		return nil, nil, false
	}
	leader := pick(w, leaders)
	r := leader.recording(w.anyRecording())
	return leader, r, leader.known.Running(r)
}

func (w *world) appendMessages() {
	leader, r, running := w.anyRunningSpan()
	if !running || leader.epoch.isStopping(r) || w.promises.servedAgain[r.ID-1] {
		return
	}
	own := leader.copyOf(r.ID)
	for range w.between(1, 2) {
		w.sent++
		own.add(r, message{span: r.LastSpan().ID, serial: w.sent})
	}
	w.note("%s appends to recording %d up to %d", leader.id, r.ID, own.end())
	if !leader.leadsIn(w.catalog.Epoch.Number) {
		w.reach("append by a deposed leader")
	}
	w.advanceCommit(leader, r)
}

// replicate sends a leader's messages to one follower, and takes its acknowledgement.
func (w *world) replicate() {
	leader, r, running := w.anyRunningSpan()
	follower := w.anyMember()
	if !running || follower == leader || !leader.reaches(follower) {
		return
	}
	if leader == w.elected && !w.mishap(4) {
		w.apply(follower)
	}
	// This is the fence: the follower goes by its own catalog.
	theirs := follower.recording(r.ID)
	if theirs == nil || !follower.known.Running(theirs) || theirs.LastSpan().ID != r.LastSpan().ID {
		return
	}
	own := follower.copyOf(r.ID)
	own.currentAt = min(own.currentAt, leader.copyOf(r.ID).end())
	w.fetch(follower, leader, r.ID, catalog.Unbounded)
	w.considerTrust(follower, theirs)
	leader.epoch.acknowledged[r.ID][follower.id] = own.end()
	w.advanceCommit(leader, r)
}

// advanceCommit acknowledges to the producer what the leader and a majority hold.
func (w *world) advanceCommit(leader *member, r *catalog.Recording) {
	e, own := leader.epoch, leader.copyOf(r.ID)
	e.acknowledged[r.ID][leader.id] = own.end()
	var ends []batch.Position
	for _, voter := range e.quorum.Voters {
		ends = append(ends, e.acknowledged[r.ID][voter])
	}
	commit := min(own.end(), rules.HeldByMajority(ends, len(e.quorum.Voters)))
	from := max(e.committed[r.ID], r.Settled())
	if commit <= from {
		return
	}
	e.committed[r.ID] = commit
	w.note("%s commits recording %d up to %d", leader.id, r.ID, commit)
	for at := from; at < commit; at++ {
		w.promise(promise{recording: r.ID, at: at, message: own.log[at]})
	}
}
