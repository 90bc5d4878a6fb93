package epoch

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const maxRequestID = 128

func checkRequestID(mutation catalog.Mutation) error {
	if len(mutation.Request) > maxRequestID {
		return fault.New(fault.TooLarge, "a request id may be %d bytes long; use a UUID or the like", maxRequestID)
	}
	return nil
}

// Propose returns once a mutation is committed and this member's files reflect it.
func (e *Epoch) Propose(ctx context.Context, mutation catalog.Mutation) (catalog.Outcome, error) {
	if err := checkRequestID(mutation); err != nil {
		return catalog.Outcome{}, err
	}
	mutation.Epoch = e.Number
	mutation.Time = e.owner.Clock.Now()
	format := e.store.Applied().Format()
	entry, err := mutation.Within(format)
	if err != nil {
		return catalog.Outcome{}, err
	}
	result, err := e.raft.Propose(ctx, entry.Encode())
	if err != nil {
		return catalog.Outcome{}, err
	}
	var outcome catalog.Outcome
	if err := json.Unmarshal(result, &outcome); err != nil {
		return catalog.Outcome{}, err
	}
	// An entry of format 1 has no room for its caller, so only the leader can log who made the change.
	if format == catalog.Format1 && mutation.RaiseFormat == 0 {
		LogChange(e.log, mutation, outcome)
	}
	if _, err := e.plane.Await(ctx, outcome.Index); err != nil {
		return outcome, ErrCommittedUnseen
	}
	return outcome, nil
}

// Commit is Propose for a caller that needs no outcome.
func (e *Epoch) Commit(ctx context.Context, mutation catalog.Mutation) error {
	_, err := e.Propose(ctx, mutation)
	return err
}

// bookkeeping is the fields of an encoded mutation that do not say what it changes.
var bookkeeping = []string{
	"request", "digest", "caller", "authority", "epoch", "time", "recording", "span_jump", "seated",
}

// isRoutine reports whether a mutation is of a kind that comes all the time, and would drown the others in a log.
func isRoutine(m catalog.Mutation) bool {
	aeronPadding := m.Aeron != nil && m.Aeron.Tail != nil
	cursors := m.Consumer != nil && m.Consumer.Commits != nil
	backingUp := m.Cold != nil && (m.Cold.Upload != nil || m.Cold.Backup != nil)
	copying := m.Site != nil && (m.Site.Lease != nil || m.Site.Copy != nil)
	return aeronPadding || cursors || backingUp || copying
}

// LogChange says who has made a change to the catalog. An operation's value is left out if it is long.
func LogChange(log zerolog.Logger, mutation catalog.Mutation, outcome catalog.Outcome) {
	const longestValue = 300
	if isRoutine(mutation) {
		return
	}
	event := log.Info()
	if !event.Enabled() {
		return
	}
	event.Str("caller", cmp.Or(mutation.Caller, "the leader")).Uint64("entry", uint64(outcome.Index))
	if outcome.Recording != 0 {
		event.Uint64("recording", uint64(outcome.Recording))
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(mutation.Encode()[1:], &fields) // it is JSON behind a version byte
	for _, name := range bookkeeping {
		delete(fields, name)
	}
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range names {
		if len(fields[name]) <= longestValue {
			event.RawJSON(name, fields[name])
		}
	}
	event.Str("change", strings.Join(names, ",")).Msg("catalog change")
}
