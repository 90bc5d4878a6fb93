package consensus

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Propose returns once the command is committed and applied here, with the state machine's result
// or its refusal. On a member that does not lead, it is fault.Unavailable and nothing has happened.
// If leadership is lost, the node stops or ctx ends first, it is fault.OutcomeUnknown.
func (n *Node) Propose(ctx context.Context, command []byte) ([]byte, error) {
	command = bytes.Clone(command) // Raft may hold it after ctx has ended
	future, err := n.await(ctx, fault.OutcomeUnknown, func(r *raft.Raft, timeout time.Duration) raft.Future {
		return r.Apply(command, timeout)
	})
	if err != nil {
		return nil, err
	}
	result := future.(raft.ApplyFuture).Response().(Result)
	return result.Data, result.Err
}

// Barrier returns once an entry made by this call has been committed, and all before it applied
// here. It fails as Propose does.
func (n *Node) Barrier(ctx context.Context) error {
	_, err := n.await(ctx, fault.OutcomeUnknown, (*raft.Raft).Barrier)
	return err
}

// announceCommit is called once for all the commands that were committed together.
func (n *Node) announceCommit() {
	if r := n.raft.Load(); r == nil || r.State() != raft.Leader {
		return
	}
	select {
	case n.committed <- struct{}{}:
	default:
	}
}

// announceCommits follows commits with a barrier. Followers learn of a commit only from the next
// append, and would otherwise apply it a timer later.
func (n *Node) announceCommits() {
	for {
		select {
		case <-n.committed:
			n.raft.Load().Barrier(0) // not awaited: a later commit needs a barrier of its own at once
		case <-n.ctx.Done():
			return
		}
	}
}

// await submits a leader's request and waits for it, for no longer than ctx. Raft's own timeout
// covers only the submitting. An error that has no meaning of its own gets the fallback code.
func (n *Node) await(
	ctx context.Context, fallback fault.Code, submit func(*raft.Raft, time.Duration) raft.Future,
) (raft.Future, error) {
	if err := n.mustLead(); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, gaveUp(ctx)
	}
	var timeout time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), 1)
	}
	var future raft.Future
	done := make(chan error, 1)
	go func() {
		future = submit(n.raft.Load(), timeout)
		n.releaseOnStop(future)
		done <- future.Error()
	}()
	select {
	case err := <-done:
		return future, n.explain(err, fallback)
	case <-ctx.Done():
		return nil, gaveUp(ctx)
	}
}

// releaseOnStop gives a future the shutdown channel that Raft gives only to its internal ones. A
// future that is queued at shutdown is never answered. The field is exported, but its type is not.
func (n *Node) releaseOnStop(future raft.Future) {
	if value := reflect.ValueOf(future); value.Kind() == reflect.Pointer {
		value.Elem().FieldByName("ShutdownCh").Set(reflect.ValueOf(n.stopped))
	}
}

func (n *Node) mustLead() error {
	if n.ctx.Err() != nil {
		return fault.New(fault.OutcomeUnknown, "member %s has stopped", n.name())
	}
	if n.raft.Load().State() != raft.Leader {
		return n.explain(raft.ErrNotLeader, fault.Unavailable)
	}
	return nil
}

func (n *Node) explain(err error, fallback fault.Code) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader):
		return fault.New(fault.Unavailable, "member %s is not the leader", n.name())
	case errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return fault.New(fault.Unavailable, "member %s is handing over leadership", n.name())
	case errors.Is(err, raft.ErrEnqueueTimeout):
		return fault.New(fault.Unavailable, "member %s was too busy to take the request", n.name())
	case errors.Is(err, raft.ErrLeadershipLost):
		return fault.New(fault.OutcomeUnknown, "member %s lost leadership: the request may yet take effect", n.name())
	case errors.Is(err, raft.ErrRaftShutdown):
		return fault.New(fault.OutcomeUnknown, "member %s is stopping: the request may yet take effect", n.name())
	}
	return fault.From(err, fallback)
}

func gaveUp(ctx context.Context) error {
	return fault.New(fault.OutcomeUnknown, "gave up waiting for the cluster (%v): the request may yet take effect",
		ctx.Err())
}

func (n *Node) name() string { return n.config.Self.ID.Name() }
