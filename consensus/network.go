package consensus

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const (
	pooledConns   = 2 // one for heartbeats and one for entries
	retryInterval = 50 * time.Millisecond
)

var errMoved = errors.New("the member's address changed during the call")

// network is Raft's transport with better manners. This file, heartbeat.go and resend.go have the sending
// side, and inbound.go the receiving side.
type network struct {
	*raft.NetworkTransport
	node       *Node
	rpcTimeout time.Duration
	requests   chan raft.RPC // to Raft's main loop

	mu    sync.Mutex
	peers map[raft.ServerID]peerState
	paths map[catalog.MemberID]*path
}

type peerState struct {
	term, holds uint64 // as leader of that term, we saw it hold the log up to that index
	told        uint64 // it knows that the log is committed up to that index
	unreachable bool
	cadence     cadence
}

func newNetwork(n *Node) *network {
	rpcTimeout := max(8*n.config.Timeout, 2*time.Second)
	return &network{
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream:          n.streams,
			Logger:          n.log,
			MaxPool:         pooledConns,
			MaxRPCsInFlight: 1, // the pipeline can deadlock after a follower's error
			Timeout:         rpcTimeout,
		}),
		node:       n,
		rpcTimeout: rpcTimeout,
		requests:   make(chan raft.RPC),
		peers:      map[raft.ServerID]peerState{},
		paths:      map[catalog.MemberID]*path{},
	}
}

func (t *network) AppendEntries(
	id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest,
	response *raft.AppendEntriesResponse,
) error {
	if isHeartbeat(request) {
		return t.sendHeartbeat(id, to, request, response)
	}
	if err := t.awaitCommitForLearner(serverAt(to).ID, request); err != nil {
		return err
	}
	err := t.whileLeading(request.Term, to, func() error {
		pauses := pausesForEntries(request.Entries)
		return sendWithCopies(t, pauses, t.NetworkTransport.AppendEntries, id, to, request, response)
	})
	if seat := find(t.node.store.servers(), serverAt(to).ID); err == nil && seat.ID != "" && raftAddress(seat) != to {
		// Raft is changing its record of this peer, and would read it without the lock after an answer.
		return errMoved
	}
	if err == nil && response.Success {
		t.changePeer(id, func(peer *peerState) {
			peer.term, peer.holds = request.Term, request.PrevLogEntry+uint64(len(request.Entries))
			peer.told = min(request.LeaderCommitIndex, peer.holds)
		})
	}
	return err
}

// awaitCommitForLearner keeps uncommitted entries from a member without a vote. Others may still count
// it as a voter. With the best log it would refuse them all, and never stand itself.
func (t *network) awaitCommitForLearner(id catalog.MemberID, request *raft.AppendEntriesRequest) error {
	last := request.PrevLogEntry + uint64(len(request.Entries))
	for t.node.ctx.Err() == nil && t.node.is(raft.Leader, request.Term) {
		if find(t.node.store.servers(), id).Voter || t.node.raft.Load().CommitIndex() >= last {
			return nil
		}
		time.Sleep(time.Millisecond) // Raft signals no commit of a barrier
	}
	return raft.ErrNotLeader
}

func (t *network) InstallSnapshot(
	id raft.ServerID, to raft.ServerAddress, request *raft.InstallSnapshotRequest,
	response *raft.InstallSnapshotResponse, source io.Reader,
) error {
	state := source.(*snapshotReader) // Raft passes on what store.Open gave it
	spoilt := &state.snapshot.spoilt
	err := t.whileLeading(request.Term, to, func() error {
		if spoilt.Load() {
			return nil // only a new snapshot can help
		}
		return t.pastStaleConns(func() error {
			state.rewind()
			return t.NetworkTransport.InstallSnapshot(id, to, request, response, state)
		})
	})
	if spoilt.Load() {
		return errSpoilt
	}
	return err
}

func (t *network) RequestVote(
	id raft.ServerID, to raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse,
) error {
	if err := t.checkFloor(request.LastLogIndex, request.LastLogTerm); err != nil {
		return err
	}
	return sendWithCopies(t, t.urgentPauses(), t.NetworkTransport.RequestVote, id, to, request, response)
}

func (t *network) RequestPreVote(
	id raft.ServerID, to raft.ServerAddress, request *raft.RequestPreVoteRequest,
	response *raft.RequestPreVoteResponse,
) error {
	if err := t.checkFloor(request.LastLogIndex, request.LastLogTerm); err != nil {
		return err
	}
	if t.node.holdsBack() {
		return errReluctant
	}
	t.node.letCampaignsGoFirst()
	return sendWithCopies(t, t.urgentPauses(), t.NetworkTransport.RequestPreVote, id, to, request, response)
}

func (t *network) TimeoutNow(
	id raft.ServerID, to raft.ServerAddress, request *raft.TimeoutNowRequest, response *raft.TimeoutNowResponse,
) error {
	return t.pastStaleConns(func() error { return t.NetworkTransport.TimeoutNow(id, to, request, response) })
}

// pastStaleConns sends again when a pooled connection turns out to lead to a peer's former process.
// One such connection would otherwise cost a whole election.
func (t *network) pastStaleConns(send func() error) error {
	began := time.Now()
	for stale := 0; ; stale++ {
		err := send()
		_, fresh := errors.AsType[dialError](err)
		mayBeStale := err != nil && !fresh && stale < pooledConns
		if !mayBeStale || time.Since(began) >= t.rpcTimeout {
			return err
		}
	}
}

// whileLeading keeps failures from Raft, which would back off for up to ten seconds, for as long as
// the request is still wanted.
func (t *network) whileLeading(term uint64, to raft.ServerAddress, send func() error) error {
	peer := serverAt(to)
	for {
		err := send()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(retryInterval):
		case <-t.node.ctx.Done():
			return err
		}
		if !t.node.is(raft.Leader, term) || find(t.node.store.servers(), peer.ID).Address != peer.Address {
			return err
		}
	}
}

func (t *network) holds(id raft.ServerID, term, index uint64) bool {
	peer := t.peer(id)
	return peer.term == term && peer.holds >= index
}

func (t *network) peer(id raft.ServerID) peerState {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.peers[id]
}

func (t *network) changePeer(id raft.ServerID, change func(*peerState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	peer := t.peers[id]
	change(&peer)
	t.peers[id] = peer
}
