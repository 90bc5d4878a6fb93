package consensus

import (
	"io"

	"github.com/hashicorp/raft"
)

func (t *network) Consumer() <-chan raft.RPC { return t.requests }

// SetHeartbeatHandler lets a heartbeat bypass the main loop only when it changes neither term nor
// role. Otherwise it would race with the main loop, and a deposed leader could write an entry under
// its successor's term.
func (t *network) SetHeartbeatHandler(bypass func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		request, ok := rpc.Command.(*raft.AppendEntriesRequest)
		if ok {
			t.node.noteContact(request.Term)
		}
		// While the next term is being written, the old leader's heartbeat would make it that term's leader.
		if ok && !t.node.store.leavingTerm.Load() && t.node.is(raft.Follower, request.Term) {
			bypass(rpc)
		} else {
			t.deliver(rpc)
		}
	})
}

// receive passes requests from the connections to Raft's main loop.
func (t *network) receive() {
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			if request, isSnapshot := rpc.Command.(*raft.InstallSnapshotRequest); isSnapshot {
				t.node.workers.Go(func() { t.receiveSnapshot(rpc, request) })
			} else if err := t.admit(rpc); err != nil {
				rpc.Respond(nil, err)
			} else {
				t.deliver(rpc)
			}
		case <-t.node.ctx.Done():
			return
		}
	}
}

// admit adjusts a request for Raft, or returns why Raft must not see it.
func (t *network) admit(rpc raft.RPC) error {
	switch request := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		t.node.noteContact(request.Term)
		if err := t.checkOverwrite(request); err != nil {
			t.node.fail(err)
			return err
		}
		alignAppend(request, t.node.store.newestSnapshot().index)
	case *raft.RequestPreVoteRequest:
		t.node.streams.noteAddress(serverAt(raft.ServerAddress(request.Addr)))
		t.alignPreVote(request)
		return t.checkFloor(request.LastLogIndex, request.LastLogTerm)
	case *raft.RequestVoteRequest:
		t.alignVote(request)
		return t.checkFloor(request.LastLogIndex, request.LastLogTerm)
	}
	return nil
}

func (t *network) deliver(rpc raft.RPC) {
	select {
	case t.requests <- rpc:
	case <-t.node.ctx.Done():
	}
}

// alignAppend makes up for two places where the library trusts a follower's uncommitted tail.
//
// It would commit that tail beyond what the request has matched. And it would compare the request
// with the tail even where a snapshot has superseded it, refuse, and be sent that snapshot for ever.
// What a snapshot covers is committed, so it matches any leader's log and needs no comparing.
func alignAppend(request *raft.AppendEntriesRequest, snapshot uint64) {
	entries := uint64(len(request.Entries))
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+entries)
	if request.PrevLogEntry <= snapshot {
		request.Entries = request.Entries[min(snapshot-request.PrevLogEntry, entries):]
		request.PrevLogEntry, request.PrevLogTerm = 0, 0
	}
}

// receiveSnapshot reads the whole snapshot into a file first, so that a sender that freezes half way cannot
// hold the main loop. It answers itself for one that would take this member backwards.
func (t *network) receiveSnapshot(rpc raft.RPC, request *raft.InstallSnapshotRequest) {
	spool, err := t.node.store.newDraft()
	if err == nil {
		defer func() { _ = spool.discard() }() // or else the next start does it
		_, err = io.Copy(spool, rpc.Reader)
	}
	switch {
	case err != nil:
		_, _ = io.Copy(io.Discard, rpc.Reader) // the sender listens only once it has sent all
		rpc.Respond(&raft.InstallSnapshotResponse{}, err)
	case request.LastLogIndex <= t.node.store.newestSnapshot().index && t.node.is(raft.Follower, request.Term):
		rpc.Respond(&raft.InstallSnapshotResponse{Term: request.Term, Success: true}, nil)
	default:
		answered := make(chan raft.RPCResponse, 1)
		t.deliver(raft.RPC{Command: request, Reader: io.NewSectionReader(spool.file, 0, spool.size), RespChan: answered})
		select {
		case answer := <-answered:
			rpc.Respond(answer.Response, answer.Error)
		case <-t.node.ctx.Done():
		}
	}
}
