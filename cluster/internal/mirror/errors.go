package mirror

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/transport"
)

var (
	// errAskAgain ends an attempt whose source has stopped sending. The next attempt asks the source why.
	errAskAgain     = fault.New(fault.Unavailable, "the source's replay has ended")
	errNextDay      = fault.New(fault.Unavailable, "the copy has rolled")
	errSourceSilent = fault.New(fault.Unavailable, "no leader has answered for %v", sourceSilence)
)

// hopeless reports whether trying again can never help. It is false for whatever may pass or be mended,
// such as a full disk or a bad credential.
func hopeless(err error) bool {
	neverFits := errors.Is(err, fault.TooLarge) // as a message may not in a copy that is exposed to Aeron clients
	return neverFits || errors.Is(err, fault.Conflict) || errors.Is(err, fault.Purged) || errors.Is(err, fault.NotFound)
}

const sourcePrefix = "the source: "

// fromSource keeps the source's errors from passing for this cluster's.
func fromSource(err error) error {
	if err == nil {
		return nil
	}
	out := fault.From(fmt.Errorf("%s%w", sourcePrefix, err), fault.Unavailable)
	switch {
	case access.Mismatch(err) || errors.Is(err, transport.ErrNoCA):
		out.Code = fault.Invalid
		out.Message += " (a member reaches a source with the CA and credentials in its own source_ settings, " +
			"not the caller's)"
	case out.Code == fault.WrongTarget:
		out.Code = fault.Invalid
	}
	return out
}

// unheardError is a failure to hear from a standby's source, as against a refusal or a failure on this side.
type unheardError struct{ cause error }

func (e unheardError) Error() string {
	return "the source does not answer: " + strings.TrimPrefix(e.cause.Error(), sourcePrefix)
}

func (e unheardError) Unwrap() error { return e.cause }

func isUnheard(err error) bool {
	_, is := errors.AsType[unheardError](err)
	return is
}

// unheard is fromSource for a standby.
func unheard(err error) error { return markUnheard(fromSource(err)) }

// markUnheard is for an error that has been through fromSource.
func markUnheard(err error) error {
	if errors.Is(err, fault.Unavailable) || errors.Is(err, fault.OutcomeUnknown) {
		return unheardError{err}
	}
	return err
}

func historyChanged(format string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "the source's history has changed: %s", fmt.Sprintf(format, args...))
}

// explain says what an error from reading the source means for the copy.
func explain(err error, id catalog.RecordingID) error {
	refusal, answered := errors.AsType[*fault.Error](err)
	if !answered || refusal.Position == nil {
		return fromSource(err)
	}
	at := *refusal.Position
	switch refusal.Code {
	case fault.Truncated, fault.Lost, fault.OutOfRange:
		return historyChanged("it no longer has what recording %d holds from position %d on; "+
			"truncate the copy there to carry on, or replicate with --new", id, at).At(at)
	case fault.Purged:
		return fault.New(fault.Purged,
			"the source now starts at position %d, beyond the end of recording %d; replicate with --new", at, id).At(at)
	}
	return fromSource(err)
}
