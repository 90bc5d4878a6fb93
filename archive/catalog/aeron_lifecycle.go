package catalog

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// AeronChange is a change that only Aeron's clients and publishers cause. Exactly one operation is set.
type AeronChange struct {
	Subscribe   *Subscribe   `json:"subscribe,omitempty"`
	Unsubscribe *Unsubscribe `json:"unsubscribe,omitempty"`
	Report      *Report      `json:"report,omitempty"`

	// The rest is about the mutation's recording. Expose shows a native one to Aeron clients.
	Expose *Aeron   `json:"expose,omitempty"`
	Mark   *Marking `json:"mark,omitempty"`
	// Tail and End come from the recording's writer, whose claim of AeronProducer must still be of Generation.
	Tail       *Mark   `json:"tail,omitempty"`
	End        *Ending `json:"end,omitempty"`
	Generation Index   `json:"generation,omitempty"`
	// Dismiss is End from a user. It counts 1 if the recording was active.
	Dismiss  bool      `json:"dismiss,omitempty"`
	Channels *Channels `json:"channels,omitempty"`
	// Trim and Attach count the segments that they delete or attach. A Trim may come with a Detach.
	Trim   *Trim `json:"trim,omitempty"`
	Attach bool  `json:"attach,omitempty"`
}

// Channels is an Aeron channel in its two forms.
type Channels struct {
	Original string `json:"original"`
	Stripped string `json:"stripped"`
}

// Ending says that a recording is to stop. The decision is an entry of its own, since a writer may have lost its
// claim, and the leader cannot go back once it has begun to stop a recording.
type Ending struct {
	// Problem is empty unless the publisher has sent something that cannot be recorded, or may have.
	Problem string    `json:"problem,omitempty"`
	Code    AeronCode `json:"code,omitempty"`
	// Silent means that the publisher did not end its stream, and so may come back.
	Silent bool `json:"silent,omitempty"`
	// Unheard means that it was silent ever since a takeover, so that it may have sent more or nothing.
	Unheard bool `json:"unheard,omitempty"`
}

// AeronNews is what an event means to Aeron clients.
type AeronNews struct {
	Subscription SubscriptionID `json:"subscription,omitempty"`
	Asker        Asker          `json:"asker,omitzero"`
	// Joined is where the newest publisher began. Position is that too, or the stop position.
	Joined   BytePosition `json:"joined,omitempty"`
	Position BytePosition `json:"position,omitempty"`
	Code     AeronCode    `json:"code,omitempty"`
}

// AeronRecording is Recording for an Aeron client, to which the others are unknown.
func (c *Catalog) AeronRecording(id RecordingID) (*Recording, error) {
	r, err := c.Recording(id)
	if err != nil {
		return nil, err
	}
	return r, r.CheckSeenByAeron()
}

// CheckSeenByAeron is fault.NotFound for a native recording that is not exposed.
func (r *Recording) CheckSeenByAeron() error {
	if r.Aeron == nil {
		return fault.New(fault.NotFound,
			"recording %d has no Aeron positions; give it some with \"clusterctl aeron expose %[1]d\"", r.ID)
	}
	return nil
}

// AeronScope is a part of the recordings that Aeron clients can see.
type AeronScope struct {
	From        RecordingID // the lowest id
	Stream      *StreamID
	NewestFirst bool
}

// SeenByAeron yields the recordings of a scope. Other recordings cost it nothing.
func (s *Recordings) SeenByAeron(scope AeronScope) iter.Seq[*Recording] {
	wanted := term{kind: byTrait, number: uint64(IsAeron)}
	if scope.Stream != nil {
		wanted = streamTerm(byAeronStream, "", *scope.Stream)
	}
	o := order{from: uint64(scope.From)}
	if scope.NewestFirst {
		o = newestFirst
	}
	candidates := s.find(wanted, o)
	return func(yield func(*Recording) bool) {
		for r := range candidates {
			if r.ID < scope.From || !yield(r) {
				return
			}
		}
	}
}

func (c *Catalog) changeAeron(m Mutation) (RecordingID, error) {
	change := *m.Aeron
	switch {
	case change.Subscribe != nil:
		return 0, c.subscribe(*change.Subscribe)
	case change.Unsubscribe != nil:
		return 0, c.unsubscribe(*change.Unsubscribe)
	case change.Report != nil:
		return 0, c.report(*change.Report)
	case change.Expose != nil:
		return m.Recording, c.expose(m.Recording, *change.Expose)
	}
	if _, err := c.AeronRecording(m.Recording); err != nil {
		return 0, err
	}
	r, _ := c.edit(m.Recording)
	switch {
	case change.Tail != nil:
		return r.ID, commitTail(r, *change.Tail, change.Generation)
	case change.End != nil:
		return r.ID, endByWriter(r, *change.End, change.Generation)
	case change.Mark != nil:
		return r.ID, r.mark(*change.Mark)
	case change.Dismiss:
		return r.ID, c.dismiss(r)
	case change.Channels != nil:
		r.Aeron.OriginalChannel, r.Aeron.Channel = change.Channels.Original, change.Channels.Stripped
		return r.ID, nil
	case change.Trim != nil:
		return r.ID, c.trim(r, *change.Trim, m.Detach)
	case change.Attach:
		c.attachVirtual(r)
		return r.ID, nil
	}
	return 0, errNoOperation
}

func (c *Catalog) expose(id RecordingID, a Aeron) error {
	r, err := c.edit(id)
	if err != nil {
		return err
	}
	if err := a.Geometry.Check(); err != nil {
		return err
	}
	switch {
	case r.Aeron != nil:
		return fault.New(fault.Conflict, "Aeron clients can see recording %d already; describe it to see how", id)
	case r.Has(HasSchedule):
		return fault.New(fault.Conflict,
			"recording %d rolls daily, and Aeron clients cannot follow a roll; end that with roll --daily off first", id)
	case a.Floor.Position < r.Start, r.Stopped && a.Tail.Position > r.Stop:
		return changedMeanwhile(r)
	}
	a.Exposed = true
	a.SegmentLength = SegmentLengthFor(r.SegmentSize, a.Geometry)
	a.DeletedBelow, a.Start, a.Joined = a.Floor.Byte, a.Floor.Byte, a.Floor.Byte
	r.Aeron = &a
	c.announce(EventExposed, r, r.Start, "")
	return nil
}

// CheckJoin refuses a publisher's geometry and first position if no Aeron stream can have them.
func CheckJoin(g Geometry, at BytePosition) error {
	if err := g.Check(); err != nil {
		return err
	}
	const mostTerms = 1 << 31
	if at < 0 || at%FrameAlignment != 0 || at > mostTerms*BytePosition(g.TermLength) {
		return fault.New(fault.Invalid, "no Aeron stream can begin at position %d; use a multiple of %d, from 0 on",
			at, FrameAlignment)
	}
	return nil
}

// beginAeron returns the Aeron entry of a new recording, or the active recording that has its publisher already.
func (c *Catalog) beginAeron(create Create) (*Aeron, *Recording, error) {
	a := *create.Aeron
	if err := CheckJoin(a.Geometry, a.Joined); err != nil {
		return nil, nil, err
	}
	if a.Subscription != 0 {
		if known := c.Receiving(a.Subscription, a.Session); known != nil {
			return nil, known, known.CheckNotEnding()
		}
		s, err := c.join(&a, 0)
		if err != nil {
			return nil, nil, err
		}
		a.Channel, a.OriginalChannel = s.Stripped, s.Channel
	}
	a.beginAt(create.Start, create.SegmentSize)
	return &a, nil, nil
}

// beginAt makes the entry that of an empty recording.
func (a *Aeron) beginAt(start batch.Position, segmentSize int64) {
	a.SegmentLength = SegmentLengthFor(segmentSize, a.Geometry)
	a.DeletedBelow = a.Joined
	a.Start = max(a.Start, a.Joined) // a copy may begin with frames that its source hides from Aeron clients
	a.Floor = Mark{Position: start, Byte: a.Joined}
	a.Tail = a.Floor
}

// CheckNotEnding asks for another try while the leader is stopping the recording.
func (r *Recording) CheckNotEnding() error {
	if r.Has(IsEnding) {
		return fault.New(fault.Unavailable, "recording %d is being stopped; try again", r.ID)
	}
	return nil
}

// join gives a new publisher's entry what it takes from its subscription.
func (c *Catalog) join(a *Aeron, extends RecordingID) (Subscription, error) {
	s, found := c.Subscription(a.Subscription)
	switch {
	case !found || s.Closing:
		return s, ErrNoSubscription(a.Subscription)
	case s.Extends != extends:
		return s, fault.New(fault.Unavailable, "subscription %d has changed meanwhile; try again", s.ID)
	}
	a.Received, a.Asker, a.Fragile = true, s.Asker, s.Fragile
	if before, isBack := s.forgetSilent(a.Session); isBack {
		c.replaceSubscription(s)
		// Its receiver must then get what it sent unheard, or else report that as lost.
		if extends == 0 && before.Geometry == a.Geometry {
			a.Joined = min(a.Joined, before.Stop)
		}
	}
	return s, nil
}

// checkBeside refuses to make a recording active beside another of its channel and stream, unless they are the
// recordings of two Aeron publishers.
func (r *Recording) checkBeside(active *Recording) error {
	switch {
	case r.TakesFrames() && !active.TakesFrames():
		return errNameTaken(active)
	case r.TakesFrames() && !r.Aeron.samePublisher(active.Aeron):
		return nil
	}
	return fault.New(fault.Conflict, "recording %d is already active on %q, stream %d; stop it first",
		active.ID, active.Channel, active.Stream)
}

func (a *Aeron) samePublisher(b *Aeron) bool {
	return a.Session == b.Session && a.Channel == b.Channel && a.Subscription == b.Subscription
}

// CheckTakesMessages refuses plain messages while an Aeron publisher's frames fix the recording's positions.
func (r *Recording) CheckTakesMessages() error {
	if !r.TakesFrames() {
		return nil
	}
	return fault.New(fault.Conflict,
		"recording %d of %q takes only an Aeron publisher's frames; use another channel's name, or extend the "+
			"recording once it has stopped", r.ID, r.Channel)
}

// CheckExtensible refuses an Aeron client's request to continue the recording from a stream.
func (r *Recording) CheckExtensible(stream StreamID) error {
	switch {
	case stream != r.Stream:
		return fault.New(fault.NotFound, "recording %d is of stream %d, and cannot be extended from stream %d",
			r.ID, r.Stream, stream)
	case !r.Stopped:
		return ErrInUse("recording %d is active; stop it before extending it", r.ID)
	case !r.HasFrames():
		return fault.New(fault.Conflict,
			"recording %d is a native one, which Aeron clients can only replay; start a new recording", r.ID)
	}
	return r.CheckNotReplicating()
}

// CheckContinues refuses a publisher that does not go on exactly where the recording has stopped.
func (r *Recording) CheckContinues(g Geometry, joined, stop BytePosition) error {
	own := r.Aeron.Geometry
	if g == own && joined == stop {
		return nil
	}
	describe := func(g Geometry, at BytePosition) string {
		return fmt.Sprintf("position %d with initial term id %d, term length %d and MTU %d",
			at, g.InitialTermID, g.TermLength, g.MTU)
	}
	return fault.New(fault.Conflict, "recording %d goes on at %s, but the publisher is at %s; make them equal",
		r.ID, describe(own, stop), describe(g, joined)).Because(ReasonInvalidExtension)
}

// IsUnwritten reports whether a stopped recording has no message, and none that could be attached again.
func (r *Recording) IsUnwritten() bool { return r.Stop == r.Spans[0].First && !r.FrontForgotten }

// extendAeron takes in the publisher with which a stopped recording goes on.
func (c *Catalog) extendAeron(r *Recording, extend Extend) error {
	if extend.Aeron == nil {
		r.extendWithoutPublisher(extend.Replication != 0)
		return nil
	}
	if !r.HasFrames() {
		return fault.New(fault.Conflict, "recording %d holds no Aeron publisher's frames, and cannot take any", r.ID)
	}
	next := *extend.Aeron
	if err := CheckJoin(next.Geometry, next.Joined); err != nil {
		return err
	}
	if next.Subscription != 0 {
		if _, err := c.join(&next, r.ID); err != nil {
			return err
		}
	}
	r.fenceWriter(c.Index)
	if extend.Adopt && r.IsUnwritten() {
		next.beginAt(r.Start, r.SegmentSize)
		*r.Aeron = next
		return nil
	}
	stop, known := r.AeronStop()
	if !known {
		stop = next.Joined // the leader has compared it with the last message
	}
	if err := r.CheckContinues(next.Geometry, next.Joined, stop); err != nil {
		return err
	}
	a := r.Aeron
	a.Session, a.Source, a.Joined, a.Ended = next.Session, next.Source, next.Joined, next.Ended
	a.Received, a.Subscription, a.Asker, a.Fragile = next.Received, next.Subscription, next.Asker, next.Fragile
	a.Native = false
	a.cut(r.Stop, &stop) // after a loss the start may lie beyond the stop, and would hide what comes next
	a.Copier = next.Copier
	return nil
}

// extendWithoutPublisher is for an extension by a native client, or by a replication from another cluster.
func (r *Recording) extendWithoutPublisher(replicates bool) {
	a := r.Aeron
	if a == nil {
		return
	}
	if stop, known := r.AeronStop(); known {
		a.Joined = stop
	}
	a.Native = r.HasFrames() && !replicates
	a.Received, a.Fragile, a.Ended = false, "", 0
}

// fenceWriter keeps the last publisher's writer, which may only have been frozen, from adding to the next one's.
func (r *Recording) fenceWriter(entry Index) {
	if claim, claimed := r.Claims[AeronProducer]; claimed {
		claim.Generation = entry
		r.Claims = maps.Clone(r.Claims)
		r.Claims[AeronProducer] = claim
	}
}

// followSource gives a copy its source's descriptor and tail, or exposes it as the source is.
func (c *Catalog) followSource(r *Recording, theirs Aeron) error {
	a := r.Aeron
	if a == nil {
		return c.expose(r.ID, theirs)
	}
	a.Channel, a.OriginalChannel = theirs.Channel, theirs.OriginalChannel
	a.Session, a.Source, a.Began, a.Ended = theirs.Session, theirs.Source, theirs.Began, theirs.Ended
	if !r.Stopped || theirs.Tail.Position == r.Stop {
		a.raiseTail(theirs.Tail)
	}
	return nil
}

func (r *Recording) checkWriter(generation Index) error {
	if !r.TakesFrames() || r.Claims[AeronProducer].Generation != generation {
		return fault.New(fault.Fenced, "another writer has taken over the Aeron frames of recording %d", r.ID)
	}
	return nil
}

func commitTail(r *Recording, tail Mark, generation Index) error {
	if err := cmp.Or(r.checkWriter(generation), r.CheckNotReplicating()); err != nil {
		return err
	}
	if r.Stopped {
		return errStopped(r)
	}
	r.Aeron.raiseTail(tail)
	return nil
}

// raiseTail ignores a tail that a later one has overtaken on its way.
func (a *Aeron) raiseTail(tail Mark) {
	if tail.Position > a.Tail.Position || tail.Position == a.Tail.Position && tail.Byte > a.Tail.Byte {
		a.Tail = tail
	}
}

func endByWriter(r *Recording, ending Ending, generation Index) error {
	if err := r.checkWriter(generation); err != nil || r.Stopped {
		return err
	}
	// A loss is never forgotten, even if the recording was about to stop anyway.
	if r.Aeron.Ending == nil || ending.Problem != "" {
		r.Aeron.Ending = &ending
	}
	return nil
}

func (c *Catalog) dismiss(r *Recording) error {
	switch {
	case r.Stopped || r.Aeron.Ending != nil:
		return nil
	case !r.TakesFrames():
		return fault.New(fault.Conflict, "recording %d is open to native producers; stop it with clusterctl", r.ID)
	}
	if err := r.CheckNotReplicating(); err != nil {
		return err
	}
	c.counted = 1
	r.Aeron.Ending = &Ending{}
	if s, found := c.Subscription(r.Aeron.Subscription); found {
		c.closeSubscription(s, r.ID)
	}
	return nil
}

// stopAeron comes when a recording has just stopped, and before that is announced.
func (c *Catalog) stopAeron(r *Recording, lastEnd *BytePosition, now batch.Time) {
	a := r.Aeron
	a.Copier = Copier{}
	if lastEnd != nil {
		a.raiseTail(Mark{Position: r.Stop, Byte: *lastEnd})
	}
	if stop, known := r.AeronStop(); known {
		a.cut(r.Stop, &stop) // a copy may stop before it has reached its start
	}
	if a.Ending != nil && a.Ending.Problem != "" {
		loss := Loss{Span: r.LastSpan().ID, Position: r.Stop, End: r.Stop, Time: now, Cause: a.Ending.Problem}
		r.Losses = append(slices.Clip(r.Losses), loss)
		c.announce(EventLost, r, r.Stop, loss.Cause)
		text := fmt.Sprintf("recording %d has stopped: %s", r.ID, loss.Cause)
		c.announce(EventAeronError, r, r.Stop, text).Aeron.Code = a.Ending.Code
	}
}

// leaveSubscription comes when the stop of a recording has been announced.
func (c *Catalog) leaveSubscription(r *Recording) {
	ending := r.Aeron.Ending
	s, found := c.Subscription(r.Aeron.Subscription)
	r.Aeron.Subscription, r.Aeron.Asker, r.Aeron.Ending = 0, Asker{}, nil
	if found && ending != nil && ending.Silent {
		s.rememberSilent(r)
		c.replaceSubscription(s)
	}
	switch {
	case !found:
	case ending == nil || s.Closing: // without an Ending, it was a native client that stopped it
		c.closeSubscription(s, r.ID)
	case ending.Problem != "" && !ending.Unheard:
		// The publisher goes on, but not from the stop position. So the rest of its stream needs a new recording.
		s.Extends = 0
		c.replaceSubscription(s)
	case s.AutoStop:
		c.endSubscription(s)
	}
}

// aeronNews is nil for an event that tells Aeron clients nothing.
func (r *Recording) aeronNews(kind EventKind) *AeronNews {
	a := r.Aeron
	if a == nil {
		return nil
	}
	news := &AeronNews{Subscription: a.Subscription, Asker: a.Asker, Joined: a.Joined, Position: a.Joined}
	switch kind {
	case EventStarted, EventExtended:
	case EventStopped, EventAeronError:
		news.Position, _ = r.AeronStop()
	default:
		return nil
	}
	return news
}
