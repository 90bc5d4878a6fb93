package catalog

import (
	"errors"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// AeronCode is the number by which Aeron's control protocol names a kind of error.
type AeronCode int32

// The codes that a refusal can have.
const (
	AeronGeneric             AeronCode = 0
	AeronActiveRecording     AeronCode = 2
	AeronActiveSubscription  AeronCode = 3
	AeronUnknownSubscription AeronCode = 4
	AeronUnknownRecording    AeronCode = 5
	AeronMaxRecordings       AeronCode = 8
	AeronInvalidExtension    AeronCode = 9
	AeronStorageSpace        AeronCode = 11
	AeronUnauthorisedAction  AeronCode = 13
	AeronInvalidPosition     AeronCode = 16
)

// The refusals that Aeron tells apart, and a fault's code does not.
const (
	reasonActive              fault.Reason = "active_recording"
	reasonSubscribed          fault.Reason = "active_subscription"
	reasonUnknownSubscription fault.Reason = "unknown_subscription"
	reasonInvalidExtension    fault.Reason = "invalid_extension"
)

var (
	aeronCodeOfReason = map[fault.Reason]AeronCode{
		reasonActive:              AeronActiveRecording,
		reasonSubscribed:          AeronActiveSubscription,
		reasonUnknownSubscription: AeronUnknownSubscription,
		reasonInvalidExtension:    AeronInvalidExtension,
	}
	aeronCodeOfFault = map[fault.Code]AeronCode{
		fault.NotFound:     AeronUnknownRecording,
		fault.Limit:        AeronMaxRecordings,
		fault.DiskFull:     AeronStorageSpace,
		fault.Unauthorized: AeronUnauthorisedAction,
		fault.Forbidden:    AeronUnauthorisedAction,
		fault.OutOfRange:   AeronInvalidPosition,
		fault.Purged:       AeronInvalidPosition,
	}
)

// AeronCodeOf returns the code under which an Aeron client is told of an error.
func AeronCodeOf(err error) AeronCode {
	refusal, isFault := errors.AsType[*fault.Error](err)
	if !isFault {
		return AeronGeneric
	}
	if code, known := aeronCodeOfReason[refusal.Reason]; known {
		return code
	}
	return aeronCodeOfFault[refusal.Code]
}

// ErrInUse refuses an Aeron client something that needs a recording which nobody writes or replays.
func ErrInUse(format string, args ...any) error {
	return fault.New(fault.Conflict, format, args...).Because(reasonActive)
}

// ErrNoSubscription is for a recording subscription that has ended, or that never was.
func ErrNoSubscription(id SubscriptionID) error {
	return fault.New(fault.NotFound, "there is no recording subscription %d; list the subscriptions to see their ids",
		id).Because(reasonUnknownSubscription)
}

// ErrNotSubscribed is ErrNoSubscription for a request that names a channel and stream.
func ErrNotSubscribed() error {
	return fault.New(fault.NotFound,
		"no subscription records that channel and stream; list the subscriptions to see what does",
	).Because(reasonUnknownSubscription)
}
