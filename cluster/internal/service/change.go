package service

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// repeatable is a request that may have an id, under which it takes effect at most once.
type repeatable interface{ RequestID() catalog.RequestID }

// mutationFor begins the mutation for a request, which is about a recording unless id is 0. If the
// request has an id, the catalog also keeps a digest of it, and refuses that id to any other request.
func mutationFor(caller Caller, operation string, id catalog.RecordingID, request repeatable) catalog.Mutation {
	mutation := catalog.Mutation{Request: request.RequestID(), Caller: caller.Name, Recording: id}
	if mutation.Request != "" {
		mutation.Request = caller.ownRequestID(mutation.Request)
		encoded, _ := json.Marshal(request) // plain fields
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", operation, id, encoded))
		mutation.Digest = hex.EncodeToString(sum[:8])
	}
	return mutation
}

// operation changes a recording that is stopped or running.
type operation func(context.Context, *epoch.Epoch, *catalog.Recording) error

// change runs an operation on a mutation's recording as the leader, and describes the result.
func (s *Service) change(
	ctx context.Context, caller Caller, mutation catalog.Mutation, operate operation,
) (model.Recording, error) {
	return leadConfirmed(paced(ctx, caller), s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Recording, error) {
			_, done, err := c.Repeated(mutation)
			if err != nil {
				return model.Recording{}, err
			}
			// A request that has taken effect is not looked at again, since what it judged has moved on.
			if done {
				return s.describeAfterChange(ctx, e, c.SubjectOf(mutation))
			}
			// The catalog would refuse too, but an operation that finds nothing to do never asks it.
			if err := c.Site.CheckTakesWrites(); err != nil {
				return model.Recording{}, err
			}
			r, err := e.Usable(ctx, c.SubjectOf(mutation))
			if err != nil {
				return model.Recording{}, err
			}
			if err := operate(ctx, e, r); err != nil {
				return model.Recording{}, err
			}
			return s.describeAfterChange(ctx, e, s.Plane.Reconciled().SubjectOf(mutation))
		})
}

// paced lets slow work go in turns for a caller that names a term, since that one repeats its requests.
func paced(ctx context.Context, caller Caller) context.Context {
	if caller.Term == nil {
		return ctx
	}
	return epoch.InTurns(ctx)
}

// commit is change for a mutation that is complete, and that the catalog alone judges.
func (s *Service) commit(ctx context.Context, caller Caller, mutation catalog.Mutation) (model.Recording, error) {
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		return e.Commit(ctx, mutation)
	})
}

// describeAfterChange never answers with a refusal, since the change has been made.
func (s *Service) describeAfterChange(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID,
) (model.Recording, error) {
	c, err := e.AwaitTakeover(ctx, id)
	if err != nil {
		return model.Recording{}, fault.New(fault.OutcomeUnknown, "%v", err)
	}
	r, purgedSince := c.Recording(id)
	if purgedSince != nil {
		return model.Recording{ID: id, State: model.RecordingStopped}, nil
	}
	return s.Monitor.Describe(r, e.WhyBlocked(id)), nil
}

func needsPosition(request api.At) error {
	if request.Position == nil {
		return fault.New(fault.Invalid, "the request names no position; add one")
	}
	return nil
}

// checkName refuses a name that is empty or too long. what says whose name it is.
func checkName(what, name string, maxBytes int) error {
	if name == "" || len(name) > maxBytes {
		return fault.New(fault.Invalid, "%s name must be 1 to %d bytes long", what, maxBytes)
	}
	return nil
}
