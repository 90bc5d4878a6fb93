package control

import (
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// ErrorCode is the kind of a failure, which a client's code may act on.
type ErrorCode = catalog.AeronCode

// The error codes.
const (
	Generic ErrorCode = iota
	ActiveListing
	ActiveRecording
	ActiveSubscription
	UnknownSubscription
	UnknownRecording
	UnknownReplay
	MaxReplays
	MaxRecordings
	InvalidExtension
	AuthenticationRejected
	StorageSpace
	UnknownReplication
	UnauthorisedAction
	ReplicationConnectionFailure
	EmptyRecording
	InvalidPosition
)

var (
	codeOfReason = map[fault.Reason]ErrorCode{
		catalog.ReasonActive:              ActiveRecording,
		catalog.ReasonSubscribed:          ActiveSubscription,
		catalog.ReasonUnknownSubscription: UnknownSubscription,
		catalog.ReasonInvalidExtension:    InvalidExtension,
	}
	codeOfFault = map[fault.Code]ErrorCode{
		fault.NotFound:     UnknownRecording,
		fault.Limit:        MaxRecordings,
		fault.DiskFull:     StorageSpace,
		fault.Unauthorized: AuthenticationRejected,
		fault.Forbidden:    UnauthorisedAction,
		fault.OutOfRange:   InvalidPosition,
		fault.Purged:       InvalidPosition,
	}
)

// CodeOf returns the code under which a client is told of an error.
func CodeOf(err error) ErrorCode {
	if coded, is := errors.AsType[*Error](err); is {
		return coded.Code
	}
	refusal, isFault := errors.AsType[*fault.Error](err)
	if !isFault {
		return Generic
	}
	if code, known := codeOfReason[refusal.Reason]; known {
		return code
	}
	return codeOfFault[refusal.Code]
}

// Error is a failure as the protocol carries it.
type Error struct {
	Code ErrorCode
	Text string
}

// Errorf formats an error of the given code.
func Errorf(code ErrorCode, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Text }

// Err returns the *Error of a response that has Failed, and otherwise nil.
func (m *Response) Err() error {
	if m.Code != Failed {
		return nil
	}
	return &Error{Code: ErrorCode(m.Relevant), Text: m.Text}
}
