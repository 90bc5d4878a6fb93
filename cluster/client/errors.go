package client

import "github.com/tapedeck/tapedeck/archive/fault"

// Error is a failure with its Code, a Message for people and, for some kinds, the Position to go on from.
type Error = fault.Error

// ErrorCode is a kind of failure. Later releases may add kinds.
type ErrorCode = fault.Code

// ErrorReason narrows an ErrorCode, for Tapedeck's own members. Its values carry no promise.
type ErrorReason = fault.Reason

const (
	// ErrOutcomeUnknown means that the request may or may not have taken effect.
	ErrOutcomeUnknown = fault.OutcomeUnknown
	// ErrUnavailable means that nothing changed, and that a later try may succeed.
	ErrUnavailable = fault.Unavailable
)

// Refusals: the request changed nothing, and asking again will not help until the cause is gone.
const (
	ErrInvalid      = fault.Invalid      // the request is malformed
	ErrNotFound     = fault.NotFound     // no such recording, member or name
	ErrConflict     = fault.Conflict     // the present state does not allow it
	ErrStopped      = fault.Stopped      // the recording takes no appends
	ErrBlocked      = fault.Blocked      // the recording may have lost messages and waits for help
	ErrTooLarge     = fault.TooLarge     // a message or request is over its limit
	ErrLimit        = fault.Limit        // too many recordings, replays or connections
	ErrDiskFull     = fault.DiskFull     // free space is below the reserve
	ErrOutOfRange   = fault.OutOfRange   // Error.Position is the nearest valid one
	ErrPurged       = fault.Purged       // Error.Position is the earliest one left
	ErrTruncated    = fault.Truncated    // history from Position on was truncated
	ErrLost         = fault.Lost         // history from Position on was given up as lost
	ErrDamaged      = fault.Damaged      // stored bytes fail their checksum, at Position if it is set
	ErrFenced       = fault.Fenced       // another producer has claimed the name
	ErrStandby      = fault.Standby      // the cluster takes no writes, and the message says which one does
	ErrNewerFormat  = fault.NewerFormat  // a later release wrote the data or speaks the protocol
	ErrWrongTarget  = fault.WrongTarget  // the address belongs to another cluster or member
	ErrUnauthorized = fault.Unauthorized // the credential is missing or wrong
	ErrForbidden    = fault.Forbidden    // the credential lacks the right
)
