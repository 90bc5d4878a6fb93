package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

var (
	admin    = service.Caller{Caller: access.Caller{Name: "test", Role: access.Admin}}
	geometry = catalog.Geometry{TermLength: 64 << 10, MTU: 1408, InitialTermID: 1<<31 - 2}
)

const (
	segment = 128 << 10
	stream  = catalog.StreamID(10)
)

// rig is a cluster whose members' services a test calls directly, as the Aeron door does.
type rig struct {
	*testing.T
	ctx    context.Context
	nodes  []*node
	client *client.Client
}

type node struct {
	config Config
	member *member
	ended  chan struct{}
}

func newRig(t *testing.T, members int, adjust ...func(*Config)) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx}
	var peers []Peer
	var addresses []string
	for i := range members {
		addresses = append(addresses, loopback.ReserveFor(t).String())
		peers = append(peers, Peer{Name: fmt.Sprintf("n%d", i+1), Address: addresses[i]})
	}
	for _, peer := range peers {
		config, dir := DefaultConfig(), t.TempDir()
		config.Name, config.Listen, config.Peers, config.Log = peer.Name, peer.Address, peers, zerolog.Nop()
		config.DataDir, config.RunDir = filepath.Join(dir, "data"), filepath.Join(dir, "run")
		config.DiskReserve, config.SegmentSize = 16<<20, segment
		for _, change := range adjust {
			change(&config)
		}
		n := &node{config: config}
		r.nodes = append(r.nodes, n)
		r.start(n)
		t.Cleanup(n.kill)
	}
	var options client.Options
	if first := r.nodes[0].config; first.TLSCA != "" {
		options.TLS = must(credfile.ClientConfig(credfile.Files{Cert: first.TLSCert, Key: first.TLSKey, CA: first.TLSCA}))
	}
	r.client = must(client.New(addresses, options))
	t.Cleanup(r.client.Close)
	r.awaitHealthy()
	return r
}

func (r *rig) start(n *node) {
	m, ended := newMember(r.ctx, n.config), make(chan struct{})
	n.member, n.ended = m, ended
	go func() {
		defer close(ended)
		if err := m.runOnce(r.ctx); err != nil {
			r.Logf("%s has ended: %v", m.config.Name, err)
		}
	}()
}

// kill ends a member without a handover.
func (n *node) kill() {
	if n.member != nil {
		n.member.life.End(errStopped)
		<-n.ended
		n.member = nil
	}
}

func (r *rig) awaitHealthy() {
	r.Helper()
	r.await("a healthy cluster", func() bool {
		starting := func(n *node) bool { return n.member != nil && n.member.started.Load() == nil }
		status, err := r.client.Status(r.ctx)
		return err == nil && status.Health == client.Healthy && !slices.ContainsFunc(r.nodes, starting)
	})
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *rig) leader() (leader *node) {
	r.await("a leader", func() bool {
		for _, n := range r.nodes {
			if n.member != nil && n.member.leadership.Current() != nil {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// service is that of a follower, if there is one.
func (r *rig) service() *service.Service {
	chosen := r.leader()
	for _, n := range r.nodes {
		if n.member != nil && n.member.leadership.Current() == nil {
			chosen = n
		}
	}
	return chosen.member.service
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) refused(what string, err error, want control.ErrorCode) {
	r.Helper()
	if code := control.CodeOf(err); err == nil || code != want {
		r.Fatalf("%s gave %v, with code %d; want code %d", what, err, code, want)
	}
}

// dataFrame is all that a replay must keep of a frame.
type dataFrame struct {
	at       catalog.BytePosition
	flags    frame.Flags
	reserved int64
	payload  string
}

func dataFrames(run []byte, at catalog.BytePosition) (all []dataFrame, end catalog.BytePosition) {
	for f := range frame.All(run) {
		if !f.IsPad() {
			all = append(all, dataFrame{at, f.Flags(), f.Reserved(), string(f.Payload())})
		}
		at += f.Span()
	}
	return all, at
}

// tape is one publisher's recording, and the frames that it has been sent.
type tape struct {
	r            *rig
	id           catalog.RecordingID
	subscription catalog.SubscriptionID
	writer       *framed.Writer
	random       *rand.Rand
	end          catalog.BytePosition
	frames       []dataFrame
}

func (r *rig) subscribe(port int, change func(*api.AeronSubscribe)) catalog.SubscriptionID {
	request := api.AeronSubscribe{
		Channel: fmt.Sprintf("aeron:udp?endpoint=127.0.0.1:%d|term-length=64k", port), Stream: stream,
		Asker: catalog.Asker{ControlSession: 5, Correlation: int64(port)},
	}
	if change != nil {
		change(&request)
	}
	return must(r.service().SubscribeAeron(r.ctx, admin, request))
}

func joining(id catalog.SubscriptionID, session catalog.SessionID, at catalog.BytePosition) api.AeronJoin {
	return api.AeronJoin{Subscription: id, Session: session, Source: "127.0.0.1:9", Geometry: geometry, At: at}
}

func (r *rig) join(id catalog.SubscriptionID, session catalog.SessionID, at catalog.BytePosition) *tape {
	t := &tape{r: r, random: rand.New(rand.NewPCG(1, uint64(session)))}
	return t.join(id, session, at)
}

func (t *tape) join(id catalog.SubscriptionID, session catalog.SessionID, at catalog.BytePosition) *tape {
	s := t.r.service()
	t.subscription, t.end = id, at
	request := joining(id, session, at)
	request.Newest = s.Store.Applied().LastRecording
	t.id = must(s.JoinAeron(t.r.ctx, admin, request))
	t.writer = must(s.OpenFrameWriter(t.r.ctx, admin, t.id, nil))
	t.r.Cleanup(t.writer.Abandon)
	t.frames = t.between(0, at)
	return t
}

// send writes messages of many sizes with reserved values, up to at least a position, and awaits their commit.
func (t *tape) send(until catalog.BytePosition) *tape {
	var run []byte
	for at := t.end; at < until; {
		message := fmt.Appendf(nil, "%-*d", t.random.IntN(4000), at)
		run, at = layout.AppendFrames(run, geometry, at, message)
	}
	for f := range frame.All(run) {
		if !f.IsPad() {
			f[24] = byte(t.random.IntN(3))
		}
	}
	return t.write(run)
}

// pad writes padding, which no message follows.
func (t *tape) pad() *tape {
	header := frame.Header{Length: 64, Type: frame.TypePad, Flags: frame.Whole}
	header.TermID, header.TermOffset = frame.TermOf(geometry, t.end)
	return t.write(header.Append(nil))
}

func (t *tape) write(run []byte) *tape {
	t.r.Helper()
	var sent []dataFrame
	sent, t.end = dataFrames(run, t.end)
	t.frames = append(t.frames, sent...)
	t.r.ok(t.writer.Write(run))
	t.writer.Flush()
	t.r.await("the commit", func() bool { return t.writer.Committed() == t.end || t.writer.Err() != nil })
	t.r.ok(t.writer.Err())
	return t
}

func (t *tape) stop() *tape {
	t.r.Helper()
	t.r.ok(t.r.service().UnsubscribeAeron(t.r.ctx, admin, api.AeronUnsubscribe{ID: t.subscription}))
	return t
}

func (t *tape) between(from, to catalog.BytePosition) []dataFrame {
	return slices.DeleteFunc(slices.Clone(t.frames), func(f dataFrame) bool { return f.at < from || f.at >= to })
}

// replays checks that a recording has a tape's frames from one position to another, and no others.
func (r *rig) replays(s *service.Service, id catalog.RecordingID, t *tape, start, end catalog.BytePosition) {
	r.Helper()
	positions := must(s.AeronPositions(r.ctx, admin, id))
	equal(r, "the start", positions.Start, start)
	equal(r, "the end", positions.End.Byte, end)
	reader := must(s.OpenFrameReader(r.ctx, admin, service.FrameRequest{Recording: id, Position: -1, Length: -2}))
	defer reader.Close()
	var run []byte
	for buffer := make([]byte, 64<<10); ; {
		n, err := reader.Read(r.ctx, buffer)
		run = append(run, buffer[:n]...)
		if errors.Is(err, io.EOF) {
			break
		}
		r.ok(err)
	}
	got, reached := dataFrames(run, start)
	if want := t.between(start, end); reached != end || !slices.Equal(got, want) {
		r.Fatalf("the replay has %d frames up to %d, which are not the %d up to %d", len(got), reached, len(want), end)
	}
}

// events returns those of a kind that a follower has seen.
func (r *rig) events(kind catalog.EventKind) []*catalog.Event {
	s := r.service()
	r.ok(errOf(s.AeronSubscriptions(r.ctx, admin))) // which waits for the leader's catalog
	all, _ := must(s.AwaitCatalog(r.ctx, admin, 0)).EventsAfter(0)
	return slices.DeleteFunc(all, func(e *catalog.Event) bool { return e.Kind != kind })
}
