package consensus

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

// TCP takes 200 ms to make up for a lost packet, which is most of a leader's lease. So a heartbeat or a
// request for a vote that is not answered promptly is sent again on other connections, and the first
// answer counts. Raft treats a second copy of a request as it did the first.
const (
	// maxCopies bounds the copies on their way to one member, beside the originals. The pool has a
	// connection for one of them, so the rest go on fresh ones.
	maxCopies        = 3
	longestCopyPause = 50 * time.Millisecond
	// heldUpBy is how far behind a copy the original must be for the path to get the blame. On a busy
	// machine, the two arrive together in either order.
	heldUpBy = 100 * time.Millisecond
	// doubtAfter is when TCP should have got the original through after all.
	doubtAfter = 250 * time.Millisecond
	// maxCopiedEntries is the size above which entries may be slow because the link is, and get no copy.
	maxCopiedEntries = 16 << 10
)

var (
	errTooManyCopies = errors.New("enough copies are on their way to that member")
	errSettled       = errors.New("the request has had its answer")
)

// path is what this member knows of the way to another.
type path struct {
	roundTrip transport.RoundTrip
	copies    chan struct{}   // has an element for each that is on its way
	resends   transport.Tally // guarded by network.mu
}

func (t *network) pathTo(id catalog.MemberID) *path {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paths[id] == nil {
		t.paths[id] = &path{copies: make(chan struct{}, maxCopies)}
	}
	return t.paths[id]
}

// Resends returns, for each member, how often a request was held up on its way while a later copy got
// through. That is what packet loss looks like. A slow or silent member adds nothing.
func (n *Node) Resends() map[catalog.MemberID]transport.Tally {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	resends := map[catalog.MemberID]transport.Tally{}
	for id, path := range n.network.paths {
		resends[id] = path.resends
	}
	return resends
}

// urgentPauses returns the wait before each copy of a heartbeat or a request for a vote.
func (t *network) urgentPauses() []time.Duration {
	return slices.Repeat([]time.Duration{min(t.node.config.Timeout/5, longestCopyPause)}, maxCopies)
}

// pausesForEntries allows one late copy. Entries wait for the member's disk, and no lease waits for them,
// so the copy is only for a connection that has died.
func pausesForEntries(entries []*raft.Log) []time.Duration {
	size := 0
	for _, entry := range entries {
		size += len(entry.Data)
	}
	if size > maxCopiedEntries {
		return nil
	}
	return []time.Duration{doubtAfter}
}

// knownSilent reports whether this member leads, and its last heartbeat to the other has failed.
func (t *network) knownSilent(id raft.ServerID) bool {
	r := t.node.raft.Load()
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.peers[id].unreachable && r != nil && r.State() == raft.Leader
}

// sendWithCopies sends a request, and a copy after each pause while it is unanswered. The first pause is
// lengthened by a round trip. It stores the first answer in response.
func sendWithCopies[Request, Response any](
	t *network, pauses []time.Duration, rpc func(raft.ServerID, raft.ServerAddress, *Request, *Response) error,
	id raft.ServerID, to raft.ServerAddress, request *Request, response *Response,
) error {
	peer := serverAt(to).ID
	path := t.pathTo(peer)
	if t.knownSilent(id) {
		pauses = nil // or dials would pile up in front of a frozen process
	}
	if len(pauses) > 0 {
		pauses[0] += path.roundTrip.Usual()
	}
	request = new(*request) // Raft fills it in anew while an overtaken try may still read it
	began := time.Now()
	var overtaken atomic.Pointer[time.Time] // when a copy was first answered
	var settled atomic.Bool
	defer settled.Store(true)

	send := func() (answer Response, err error) {
		sent := time.Now()
		err = t.pastStaleConns(func() error {
			if settled.Load() {
				return errSettled // a late heartbeat could speak for a leader that has since stepped down
			}
			return rpc(id, to, request, &answer)
		})
		if err == nil {
			path.roundTrip.Note(time.Since(sent))
		}
		return answer, err
	}
	sendOriginal := func() (Response, error) {
		answer, err := send()
		if at := overtaken.Load(); at != nil && time.Since(*at) >= heldUpBy {
			t.mu.Lock()
			path.resends.Add()
			t.mu.Unlock()
		}
		return answer, err
	}
	sendCopy := func() (answer Response, err error) {
		select {
		case path.copies <- struct{}{}:
			defer func() { <-path.copies }()
		default:
			return answer, errTooManyCopies
		}
		answer, err = send()
		if err == nil && overtaken.CompareAndSwap(nil, new(time.Now())) {
			time.AfterFunc(time.Until(began.Add(doubtAfter)), func() { t.node.streams.doubt(peer, began) })
		}
		return answer, err
	}

	answer, err := transport.Hedge[Response]{
		Pauses: pauses,
		Go:     t.node.workers.Go,
		Try: func(number int) (Response, error) {
			if number == 0 {
				return sendOriginal()
			}
			return sendCopy()
		},
	}.Run()
	*response = answer
	return err
}
