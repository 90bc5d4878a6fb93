package control

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// The stream ids that clients use unless they are told otherwise.
const (
	RequestStream int32 = 10
	EventStream   int32 = 30
)

type (
	// SessionID names a control session. The archive chooses it.
	SessionID int64
	// CorrelationID ties answers to a request. The client chooses it.
	CorrelationID int64
	// Template says which message this is.
	Template uint16
	// Version is a version of the protocol, as major<<16 | minor<<8 | patch.
	Version int32
	// Location says where the publisher of a recording is.
	Location int32
)

// ProtocolVersion is 1.12.0, which is what this package speaks.
const ProtocolVersion Version = 1<<16 | 12<<8

// Major is the part that both ends must share.
func (v Version) Major() uint8 { return uint8(v >> 16) }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major(), uint8(v>>8), uint8(v)) }

// The locations.
const (
	Local  Location = 0 // it shares the archive's media driver
	Remote Location = 1
)

// The lengths of a replay that are no number of bytes.
const (
	FollowToStop   = -1
	UpToPresentEnd = -2
)

// The requests. Those called old are earlier forms of the one without that word, and are still sent.
const (
	OldConnect        Template = 2
	Close             Template = 3
	OldStartRecording Template = 4
	StopByChannel     Template = 5
	Replay            Template = 6
	StopReplay        Template = 7
	List              Template = 8
	ListByChannel     Template = 9
	ListOne           Template = 10
	OldExtend         Template = 11
	RecordingPosition Template = 12
	Truncate          Template = 13

	StopBySubscription Template = 14
	StopPosition       Template = 15
	FindLast           Template = 16
	ListSubscriptions  Template = 17
	BoundedReplay      Template = 18
	StopAllReplays     Template = 19

	OldReplicate    Template = 50
	StopReplication Template = 51
	StartPosition   Template = 52
	DetachSegments  Template = 53
	DeleteDetached  Template = 54
	PurgeSegments   Template = 55
	AttachSegments  Template = 56
	Migrate         Template = 57
	Connect         Template = 58
	AnswerChallenge Template = 60
	KeepAlive       Template = 61
	TaggedReplicate Template = 62
	StartRecording  Template = 63
	Extend          Template = 64
	StopByRecording Template = 65
	Replicate       Template = 66
	MaxPosition     Template = 67
	ArchiveID       Template = 68

	Purge         Template = 104
	ReplayToken   Template = 105
	UpdateChannel Template = 107
)

// Request is anything that a client sends. Its template says which of the fields travel. Make one with
// NewRequest, so that the numbers that are not set are Null.
type Request struct {
	Template    Template
	Session     SessionID
	Correlation CorrelationID

	// Recording is also the first one of a listing or a search, and the source of a replication or a migration.
	Recording int64
	// Destination is the recording that a replication or a migration adds to.
	Destination int64
	// ID is the subscription, replay or replication to stop.
	ID int64
	// Position is also the new start of a detach, and where a replication stops.
	Position catalog.BytePosition
	Length   int64
	// Token lets a replay be asked for outside the session's own stream.
	Token int64

	// Channel and Stream are those to record, to replay to, or to answer on. For a replication they are the
	// source's control channel, and in a listing Channel is a fragment.
	Channel string
	Stream  int32
	// StreamSession is the session id to search for, or the one that a replication's replay must use.
	StreamSession int32
	Location      Location
	AutoStop      bool

	Count, Skip int32
	MatchStream bool

	Version Version
	// Credentials are a secret. For a replication they are those of the source.
	Credentials string
	ClientInfo  string

	LiveDestination, ReplicationChannel, SourceResponseChannel string

	// These name or tune things inside a stock archive.
	ChannelTag, SubscriptionTag int64
	Counter, IOSize             int32
}

// NewRequest returns a request whose numbers are all Null.
func NewRequest(template Template) *Request {
	return &Request{
		Template: template, Session: Null, Correlation: Null, Recording: Null, Destination: Null, ID: Null,
		Position: Null, Length: Null, Token: Null, Stream: Null, StreamSession: Null, Count: Null, Skip: Null,
		Version: Null, ChannelTag: Null, SubscriptionTag: Null, Counter: Null, IOSize: Null,
	}
}

// String names the request and shows none of its fields, so that no credential can reach a log.
func (r *Request) String() string { return r.Template.String() }

func (r *Request) template() Template { return r.Template }

func (r *Request) walk(c *cursor) {
	for _, visit := range requests[r.Template].fields {
		visit(c, r)
	}
}

// String gives a request's name, which is that of the stock client's method where it has one.
func (t Template) String() string {
	if known, is := requests[t]; is {
		return known.name
	}
	return fmt.Sprintf("template %d", uint16(t))
}

// field visits one field of a request.
type field func(*cursor, *Request)

func session(c *cursor, r *Request)         { i64(c, &r.Session) }
func correlation(c *cursor, r *Request)     { i64(c, &r.Correlation) }
func recording(c *cursor, r *Request)       { i64(c, &r.Recording) }
func destination(c *cursor, r *Request)     { i64(c, &r.Destination) }
func id(c *cursor, r *Request)              { i64(c, &r.ID) }
func position(c *cursor, r *Request)        { i64(c, &r.Position) }
func length(c *cursor, r *Request)          { i64(c, &r.Length) }
func token(c *cursor, r *Request)           { i64(c, &r.Token) }
func channelTag(c *cursor, r *Request)      { i64(c, &r.ChannelTag) }
func subscriptionTag(c *cursor, r *Request) { i64(c, &r.SubscriptionTag) }
func stream(c *cursor, r *Request)          { i32(c, &r.Stream) }
func streamSession(c *cursor, r *Request)   { i32(c, &r.StreamSession) }
func location(c *cursor, r *Request)        { i32(c, &r.Location) }
func count(c *cursor, r *Request)           { i32(c, &r.Count) }
func skip(c *cursor, r *Request)            { i32(c, &r.Skip) }
func version(c *cursor, r *Request)         { i32(c, &r.Version) }
func counter(c *cursor, r *Request)         { i32(c, &r.Counter) }
func ioSize(c *cursor, r *Request)          { i32(c, &r.IOSize) }
func autoStop(c *cursor, r *Request)        { boolean(c, &r.AutoStop) }
func matchStream(c *cursor, r *Request)     { boolean(c, &r.MatchStream) }
func channel(c *cursor, r *Request)         { text(c, &r.Channel) }
func credentials(c *cursor, r *Request)     { text(c, &r.Credentials) }
func clientInfo(c *cursor, r *Request)      { text(c, &r.ClientInfo) }
func live(c *cursor, r *Request)            { text(c, &r.LiveDestination) }
func replication(c *cursor, r *Request)     { text(c, &r.ReplicationChannel) }
func sourceResponse(c *cursor, r *Request)  { text(c, &r.SourceResponseChannel) }

// later marks a field that older clients leave out.
func later(visit field) field {
	return func(c *cursor, r *Request) {
		c.mayLack = true
		visit(c, r)
		c.mayLack = false
	}
}

type layout struct {
	name   string
	fields []field
}

// inSession lays out a request that begins, as most do, with its session and its correlation id.
func inSession(name string, rest ...field) layout {
	return layout{name, append([]field{session, correlation}, rest...)}
}

var requests = map[Template]layout{
	Connect:         {"connect", []field{correlation, stream, version, channel, credentials, later(clientInfo)}},
	OldConnect:      {"connect", []field{correlation, stream, later(version), channel}},
	Close:           {"close", []field{session}},
	AnswerChallenge: inSession("challengeResponse", credentials),
	ArchiveID:       inSession("archiveId"),
	KeepAlive:       inSession("keepAlive"),

	StartRecording:     inSession("startRecording", stream, location, autoStop, channel),
	OldStartRecording:  inSession("startRecording", stream, location, channel),
	Extend:             inSession("extendRecording", recording, stream, location, autoStop, channel),
	OldExtend:          inSession("extendRecording", recording, stream, location, channel),
	StopByChannel:      inSession("stopRecording", stream, channel),
	StopBySubscription: inSession("stopRecording", id),
	StopByRecording:    inSession("stopRecordingByIdentity", recording),

	Replay: inSession("startReplay", recording, position, length, stream, later(ioSize), later(token), channel),
	BoundedReplay: inSession("startBoundedReplay",
		recording, position, length, counter, stream, later(ioSize), later(token), channel),
	ReplayToken:    inSession("requestReplayToken", recording),
	StopReplay:     inSession("stopReplay", id),
	StopAllReplays: inSession("stopAllReplays", recording),

	ListOne:           inSession("listRecording", recording),
	List:              inSession("listRecordings", recording, count),
	ListByChannel:     inSession("listRecordingsForUri", recording, count, stream, channel),
	ListSubscriptions: inSession("listRecordingSubscriptions", skip, count, matchStream, stream, channel),
	FindLast:          inSession("findLastMatchingRecording", recording, streamSession, stream, channel),
	StartPosition:     inSession("getStartPosition", recording),
	StopPosition:      inSession("getStopPosition", recording),
	RecordingPosition: inSession("getRecordingPosition", recording),
	MaxPosition:       inSession("getMaxRecordedPosition", recording),

	UpdateChannel:  inSession("updateChannel", recording, channel),
	Truncate:       inSession("truncateRecording", recording, position),
	Purge:          inSession("purgeRecording", recording),
	DetachSegments: inSession("detachSegments", recording, position),
	PurgeSegments:  inSession("purgeSegments", recording, position),
	DeleteDetached: inSession("deleteDetachedSegments", recording),
	AttachSegments: inSession("attachSegments", recording),
	Migrate:        inSession("migrateSegments", recording, destination),

	Replicate: inSession("replicate",
		recording, destination, position, channelTag, subscriptionTag, stream, later(ioSize), later(streamSession),
		channel, live, replication, later(credentials), later(sourceResponse)),
	OldReplicate: inSession("replicate", recording, destination, stream, channel, live),
	TaggedReplicate: inSession("taggedReplicate",
		recording, destination, channelTag, subscriptionTag, stream, channel, live),
	StopReplication: inSession("stopReplication", id),
}
