package control

import "fmt"

// ErrorCode is the kind of a failure, which a client's code may act on.
type ErrorCode int64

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
