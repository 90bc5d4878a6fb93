package plane

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	self, other, third catalog.MemberID    = "n1.a", "n2.b", "n3.c"
	orders             catalog.RecordingID = 1
	anonymous          batch.ProducerID    = 1 << 63
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is one member's plane on real files, with one recording. The test plays Raft and everyone else,
// a frame at a time, so that it can tell what did not happen without waiting.
type rig struct {
	*Plane
	t      *testing.T
	config Config
	halt   func(clean bool)
}

func newRig(t *testing.T, leader catalog.MemberID) *rig {
	return newRigOn(t, leader, store.StoreOptions{})
}

func newRigOn(t *testing.T, leader catalog.MemberID, options store.StoreOptions) *rig {
	r := &rig{t: t, config: Config{
		Self: self, FS: vfs.OS(), DataDir: t.TempDir(), RunDir: t.TempDir(),
		Clock: clock.New(nil), MaxMessageSize: 1 << 10,
		Peers: func() []transport.Target { return nil },
		Fatal: func(err error) { t.Error(err) }, WriteFailed: func(err error) { t.Error(err) },
	}}
	var err error
	r.config.Store, err = store.OpenStore(r.config.DataDir, options)
	must(t, err)
	t.Cleanup(func() {
		r.halt(false)
		must(t, r.config.Store.Close())
	})
	r.start(false)
	r.openEpoch(leader)
	r.apply(catalog.Mutation{Create: &catalog.Create{Channel: "orders", SegmentSize: catalog.MinSegmentSize}})
	return r
}

func (r *rig) start(rebuilt bool) {
	ctx, cancel := context.WithCancel(context.Background())
	r.Plane = New(r.config)
	r.halt = func(clean bool) {
		cancel()
		must(r.t, r.Close(clean))
		r.halt = func(bool) {}
	}
	atBest := ledger.Trusted
	if rebuilt {
		atBest = ledger.Suspect
	}
	must(r.t, r.Start(ctx, atBest))
}

func (r *rig) apply(m catalog.Mutation) catalog.Index {
	r.t.Helper()
	index := r.config.Store.Applied().Index + 1
	m.Epoch = r.config.Store.Applied().Epoch.Number
	_, err := r.config.Store.Apply(index, m)
	must(r.t, err)
	r.CatalogChanged()
	_, err = r.Await(r.t.Context(), index)
	must(r.t, err)
	return index
}

func (r *rig) openEpoch(leader catalog.MemberID) {
	voters := []catalog.MemberID{self, other, third}
	epoch := r.apply(catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: leader, Voters: voters}})
	if leader == self {
		r.Lead(epoch)
	}
}

func (r *rig) startSpan(first batch.Position) {
	r.apply(catalog.Mutation{StartSpans: []catalog.StartSpan{{Recording: orders, First: first, After: r.span()}}})
}

func (r *rig) replica() *Replica {
	s, err := r.Replica(orders)
	must(r.t, err)
	return s
}

func (r *rig) span() batch.SpanID { return r.replica().View().Recording.LastSpan().ID }

func (r *rig) suspect() bool { return r.replica().holding().Suspect }

// pipe is a connection between the plane and the test.
type pipe struct {
	t             *testing.T
	plane, remote *transport.Conn
}

func newPipe(t *testing.T) pipe {
	accepted := make(chan *transport.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := transport.Upgrade(w, r); err == nil {
			accepted <- conn
		}
	}))
	defer server.Close()
	target := transport.Target{Address: server.Listener.Addr().String()}
	near, err := new(transport.Dialer).Open(t.Context(), target, "/")
	must(t, err)
	p := pipe{t, near, <-accepted}
	t.Cleanup(func() { _, _ = p.plane.Close(), p.remote.Close() })
	return p
}

// count returns how many frames of a type the plane has sent since the last call.
func (p pipe) count(want transport.FrameType) (count int) {
	must(p.t, p.plane.Post(wire.End))
	for {
		t, _, err := p.remote.Read()
		must(p.t, err)
		switch t {
		case wire.End:
			return count
		case want:
			count++
		}
	}
}

func oneMessage(producer batch.ProducerID, sequence batch.Sequence) batch.Batch {
	var b batch.Builder
	b.Add([]byte("an order"))
	return b.Finish(producer, sequence)
}

// fakeLeader speaks for one span on a follow stream.
type fakeLeader struct {
	pipe
	upstream *upstream
	span     batch.SpanID
}

func (r *rig) follow() *fakeLeader {
	l := &fakeLeader{pipe: newPipe(r.t), span: r.span()}
	l.upstream = &upstream{plane: r.Plane, conn: l.plane, epoch: r.Reconciled().Epoch.Number}
	r.upstream.Store(l.upstream)
	r.eachLocked((*Replica).attach)
	return l
}

// say returns once the plane has handled the frame.
func (l *fakeLeader) say(t transport.FrameType, position batch.Position, data ...[]byte) {
	fields := wire.Link{Recording: orders, Span: l.span, Position: position}.Fields()
	must(l.t, l.remote.Post(t, append([][]byte{fields[:]}, data...)...))
	must(l.t, l.upstream.receive())
	l.upstream.flush()
}

func (l *fakeLeader) batchAt(position batch.Position) batch.Batch {
	b := oneMessage(anonymous, batch.Sequence(position))
	h := b.Header()
	h.First, h.Span, h.StartsSegment = position, l.span, position == 0
	b.Stamp(h)
	return b
}

// send sends a range of messages, each with the commit position.
func (l *fakeLeader) send(from, until, commit batch.Position) {
	for position := from; position < until; position++ {
		l.say(wire.Data, commit, l.batchAt(position))
	}
}

// followerAt returns a follower that has acknowledged messages up to end, and has heard of no commit.
func followerAt(t *testing.T, end batch.Position) (*rig, *fakeLeader) {
	r := newRig(t, other)
	l := r.follow()
	l.say(wire.Attached, 0)
	if l.send(0, end, 0); l.count(wire.Held) == 0 || r.replica().View().Held != end {
		t.Fatalf("the follower holds up to %d, or said nothing", r.replica().View().Held)
	}
	return r, l
}

// fakeProducer is a session on a plane that leads.
type fakeProducer struct {
	pipe
	session *session
}

func (r *rig) connect(open wire.PublishOpen) fakeProducer {
	p := fakeProducer{pipe: newPipe(r.t)}
	p.session = &session{replica: r.replica(), conn: p.plane, open: open, settled: wait.NewBell()}
	_, err := p.session.begin()
	must(r.t, err)
	return p
}

func (p fakeProducer) send(sequence batch.Sequence) error {
	return p.session.store([]batch.Batch{oneMessage(p.session.open.Producer, sequence)}, nil)
}

// hearHeld is a follower's acknowledgement to a plane that leads.
func (r *rig) hearHeld(voter int, end batch.Position) {
	s := r.replica()
	f := &follower{replica: s, lead: s.lead, voter: voter, attached: true}
	f.hear(wire.Held, f.frame(end))
}
