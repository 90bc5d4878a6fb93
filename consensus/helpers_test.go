package consensus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err, kind error) {
	tb.Helper()
	if !errors.Is(err, kind) {
		tb.Fatalf("got %v, want %v", err, kind)
	}
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

var errRefused = fault.New(fault.Stopped, "refused")

// journal is a state machine that lists its commands.
type journal struct {
	mu       sync.Mutex
	Index    catalog.Index
	Commands []string
	restores int
	batches  int
}

func (j *journal) Apply(commands []Command) (results []Result) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.batches++
	for _, command := range commands {
		if string(command.Data) == "refuse" {
			results = append(results, Result{Err: errRefused})
			continue
		}
		if command.Index > j.Index {
			j.Index, j.Commands = command.Index, append(j.Commands, string(command.Data))
		}
		results = append(results, Result{Data: append([]byte("did "), command.Data...)})
	}
	return results
}

func (j *journal) Snapshot() (Snapshot, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	state, err := json.Marshal(j)
	return snapshotOf(state), err
}

func snapshotOf(state []byte) Snapshot {
	return func(to io.Writer) error {
		_, err := to.Write(state)
		return err
	}
}

func (j *journal) Restore(snapshot io.Reader) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.restores++
	return json.NewDecoder(snapshot).Decode(j)
}

func (j *journal) read() (commands []string, restores int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.Commands), j.restores
}

// rig is a cluster on loopback sockets, whose members can be cut off.
type rig struct {
	t       testing.TB
	adjust  func(*Config)
	members []*member
	want    []string // the commands that were committed

	mu    sync.Mutex // also guards each member's Node against the listeners
	cut   catalog.MemberID
	links map[net.Conn][2]catalog.MemberID
}

type member struct {
	*Node
	raftstate.Server
	dir     string
	journal *journal
	fatal   chan error
	socket  net.Listener
}

func newRig(tb testing.TB, size int, adjust func(*Config)) *rig {
	r := &rig{t: tb, adjust: adjust, links: map[net.Conn][2]catalog.MemberID{}}
	var founders raftstate.Servers
	for range size {
		founders = append(founders, r.add().Server)
	}
	for _, m := range r.members {
		must(tb, Create(vfs.OS(), m.dir, founders))
		r.start(m)
	}
	return r
}

func snapshotEvery(entries int) func(*Config) { return func(c *Config) { c.SnapshotEvery = entries } }

func (r *rig) add() *member {
	m := &member{dir: r.t.TempDir(), fatal: make(chan error, 1)}
	m.ID = catalog.MemberID(fmt.Sprintf("n@%d.ab", len(r.members)+1))
	r.listen(m)
	r.members = append(r.members, m)
	r.t.Cleanup(func() { r.stop(m) })
	return m
}

func (r *rig) listen(m *member) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	if m.socket != nil {
		must(r.t, m.socket.Close())
	}
	m.socket = listener
	address := listener.Addr().String()
	r.mu.Lock()
	m.Address = address
	r.mu.Unlock()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.mu.Lock()
			if m.Node != nil && m.Address == address {
				m.Accept(conn)
			} else {
				_ = conn.Close()
			}
			r.mu.Unlock()
		}
	}()
}

func (r *rig) start(m *member) {
	r.t.Helper()
	m.journal = new(journal)
	config := Config{
		Dir: m.dir, Self: m.Server, Machine: m.journal, Log: zerolog.Nop(),
		Fatal: func(err error) { m.fatal <- err },
		Dial: func(ctx context.Context, to raftstate.Server) (net.Conn, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.cut == m.ID || r.cut == to.ID {
				return nil, errors.New("cut off")
			}
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", to.Address)
			if err == nil {
				r.links[conn] = [2]catalog.MemberID{m.ID, to.ID}
			}
			return conn, err
		},
	}
	if r.adjust != nil {
		r.adjust(&config)
	}
	node, err := Open(config)
	must(r.t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	m.Node = node
}

func (r *rig) stop(m *member) {
	r.mu.Lock()
	node := m.Node
	m.Node = nil
	r.mu.Unlock()
	if node != nil {
		must(r.t, node.Close())
	}
}

// isolate cuts one member off from the others. The empty id heals the cut.
func (r *rig) isolate(id catalog.MemberID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = id
	for conn, ends := range r.links {
		if slices.Contains(ends[:], id) {
			_ = conn.Close()
		}
	}
}

func (r *rig) leader() (leader *member) {
	r.t.Helper()
	eventually(r.t, "a member leads", func() bool {
		for _, leader = range r.members {
			if leader.Node != nil && leader.ID != r.cut && leader.State().Leading {
				return true
			}
		}
		return false
	})
	return leader
}

// awaitElection waits until every running member has taken an append from one leader. Until then, a member with a
// longer log may still be standing, and depose the first winner.
func (r *rig) awaitElection() {
	r.t.Helper()
	eventually(r.t, "all follow one leader", func() bool {
		leader := r.leader()
		state := leader.State()
		return state.Leading && r.holdWholeLog(leader, state)
	})
}

// holdWholeLog reports whether every reachable member has told the leader that it holds the log as it is in state.
func (r *rig) holdWholeLog(leader *member, state raftstate.State) bool {
	return !slices.ContainsFunc(r.others(leader), func(m *member) bool {
		reachable := m.Node != nil && m.ID != r.cut
		return reachable && !leader.network.holds(raft.ServerID(m.ID), uint64(state.Term), uint64(state.LastIndex))
	})
}

func (r *rig) others(m *member) []*member {
	return slices.DeleteFunc(slices.Clone(r.members), func(other *member) bool { return other == m })
}

func (r *rig) commit(count int) {
	r.t.Helper()
	for range count {
		command := fmt.Sprint("command ", len(r.want))
		result, err := r.leader().Propose(r.t.Context(), []byte(command))
		if err != nil || string(result) != "did "+command {
			r.t.Fatalf("got %q, %v", result, err)
		}
		r.want = append(r.want, command)
	}
}

func (r *rig) converge() {
	r.t.Helper()
	for _, m := range r.members {
		eventually(r.t, string(m.ID)+" has applied just what was committed", func() bool {
			commands, _ := m.journal.read()
			return m.Node == nil || slices.Equal(commands, r.want)
		})
	}
}

// compactPast waits until the members' logs no longer hold the index.
func (r *rig) compactPast(index catalog.Index, members ...*member) {
	r.t.Helper()
	for _, m := range members {
		eventually(r.t, "the log is compacted", func() bool {
			first, err := m.store.FirstIndex()
			return err == nil && first > uint64(index)
		})
	}
}

// settle waits until every reachable log ends with the barrier that follows the last commit, and the leader has
// heard so. Any of those members can then win an election, and no append is left to be sent again.
func (r *rig) settle() {
	r.t.Helper()
	leader := r.leader()
	eventually(r.t, "the logs are level", func() bool {
		state := leader.State()
		var entry raft.Log
		endsWithBarrier := leader.store.readEntry(uint64(state.LastIndex), &entry) == nil && entry.Type == raft.LogBarrier
		return endsWithBarrier && r.holdWholeLog(leader, state)
	})
}
