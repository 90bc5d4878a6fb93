// Package fault is the one error type that crosses Tapedeck's layers and its wire unchanged.
//
// Test for a kind with errors.Is(err, fault.Stopped), and reach the details with errors.As and
// *fault.Error.
//
// Later releases keep Error, Code and the codes. The functions carry no promise.
package fault

import (
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Code is a kind of failure. Later releases may add kinds.
type Code string

// Refusals: the request changed nothing, and asking again will not help until the cause is gone.
const (
	Invalid      Code = "invalid"      // the request is malformed
	NotFound     Code = "not_found"    // no such recording, member or name
	Conflict     Code = "conflict"     // the present state does not allow it
	Stopped      Code = "stopped"      // the recording takes no appends
	Blocked      Code = "blocked"      // the recording may have lost messages and waits for help
	TooLarge     Code = "too_large"    // a message or request is over its limit
	Limit        Code = "limit"        // too many recordings, replays or connections
	DiskFull     Code = "disk_full"    // free space is below the reserve
	OutOfRange   Code = "out_of_range" // Position is the nearest valid one
	Purged       Code = "purged"       // Position is the earliest one left
	Truncated    Code = "truncated"    // history from Position on was truncated
	Lost         Code = "lost"         // history from Position on was given up as lost
	Damaged      Code = "damaged"      // stored bytes fail their checksum, at Position if it is set
	Fenced       Code = "fenced"       // another producer has claimed the name
	Standby      Code = "standby"      // the cluster takes no writes, and the message says which one does
	NewerFormat  Code = "newer_format" // a later release wrote the data or speaks the protocol
	WrongTarget  Code = "wrong_target" // the address belongs to another cluster or member
	Unauthorized Code = "unauthorized" // the credential is missing or wrong
	Forbidden    Code = "forbidden"    // the credential lacks the right
)

const (
	// Unavailable means that nothing changed and that another member, or a later try, may succeed.
	Unavailable Code = "unavailable"
	// OutcomeUnknown means that the request may or may not have taken effect.
	OutcomeUnknown Code = "outcome_unknown"
)

func (c Code) Error() string { return string(c) }

// Error is a failure with its kind, a message for people and, for some kinds, a position.
type Error struct {
	Code     Code            `json:"code"`
	Message  string          `json:"message"`
	Position *batch.Position `json:"position,omitempty"`
	// Reason is set for a few refusals, which members must tell from others of their kind. It carries no promise.
	Reason Reason `json:"reason,omitempty"`
}

// Reason narrows a Code.
type Reason string

// New formats an error of the given kind.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// At sets the error's position and returns it.
func (e *Error) At(position batch.Position) *Error {
	e.Position = &position
	return e
}

// Because sets the error's reason and returns it.
func (e *Error) Because(reason Reason) *Error {
	e.Reason = reason
	return e
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code, which is what makes errors.Is work.
func (e *Error) Unwrap() error { return e.Code }

// GaveUp is the error once none of a known cluster's members is worth waiting for. That one of them has been wiped or
// moved is no mistake of the caller's, who may try again.
func GaveUp(cause error) *Error {
	if errors.Is(cause, WrongTarget) {
		return New(Unavailable, "%v", cause)
	}
	return From(cause, Unavailable)
}

// From returns the *Error inside err with err's whole text, or gives err the fallback kind.
func From(err error, fallback Code) *Error {
	if inner, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: inner.Code, Message: err.Error(), Position: inner.Position, Reason: inner.Reason}
	}
	return &Error{Code: fallback, Message: err.Error()}
}
