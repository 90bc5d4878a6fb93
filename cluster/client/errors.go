package client

import "github.com/tapedeck/tapedeck/archive/fault"

// Error is a failure with its kind and, for some kinds, the position to go on from.
type Error = fault.Error

// The kinds of error. Package fault describes each.
const (
	ErrOutcomeUnknown = fault.OutcomeUnknown
	ErrUnavailable    = fault.Unavailable
	ErrInvalid        = fault.Invalid
	ErrNotFound       = fault.NotFound
	ErrConflict       = fault.Conflict
	ErrStopped        = fault.Stopped
	ErrBlocked        = fault.Blocked
	ErrTooLarge       = fault.TooLarge
	ErrLimit          = fault.Limit
	ErrDiskFull       = fault.DiskFull
	ErrOutOfRange     = fault.OutOfRange
	ErrPurged         = fault.Purged
	ErrTruncated      = fault.Truncated
	ErrLost           = fault.Lost
	ErrDamaged        = fault.Damaged
	ErrFenced         = fault.Fenced
	ErrUnauthorized   = fault.Unauthorized
	ErrForbidden      = fault.Forbidden
)
