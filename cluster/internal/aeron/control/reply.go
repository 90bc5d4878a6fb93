package control

import "github.com/tapedeck/tapedeck/archive/catalog"

// The templates of what an archive sends.
const (
	responseTemplate     Template = 1
	descriptorTemplate   Template = 22
	subscriptionTemplate Template = 23
	signalTemplate       Template = 24
	challengeTemplate    Template = 59
	startedTemplate      Template = 101
	progressTemplate     Template = 102
	stoppedTemplate      Template = 103
	pingTemplate         Template = 106
)

// blank returns an empty message of a template, or nil if there is no such template.
func blank(template Template) Message {
	switch template {
	case responseTemplate:
		return &Response{}
	case descriptorTemplate:
		return &Descriptor{}
	case subscriptionTemplate:
		return &SubscriptionDescriptor{}
	case signalTemplate:
		return &Signal{}
	case challengeTemplate:
		return &Challenge{}
	case startedTemplate:
		return &Started{}
	case progressTemplate:
		return &Progress{}
	case stoppedTemplate:
		return &Stopped{}
	case pingTemplate:
		return &Ping{}
	}
	if _, known := requests[template]; known {
		return NewRequest(template)
	}
	return nil
}

// Code says how a request went.
type Code int32

// The codes. The last two end a listing that is shorter than was asked for.
const (
	OK Code = iota
	Failed
	NoMoreRecordings
	NoMoreSubscriptions
)

// Response answers a request. One that has Failed may also come long after the request's OK.
type Response struct {
	Session     SessionID
	Correlation CorrelationID
	// Relevant is the result, or an ErrorCode.
	Relevant int64
	Code     Code
	Version  Version
	Text     string
}

func (*Response) template() Template { return responseTemplate }

func (m *Response) walk(c *cursor) {
	i64(c, &m.Session)
	i64(c, &m.Correlation)
	i64(c, &m.Relevant)
	i32(c, &m.Code)
	c.mayLack = true
	i32(c, &m.Version)
	c.mayLack = false
	text(c, &m.Text)
}

// Challenge asks a client that is connecting for more credentials.
type Challenge struct {
	Session     SessionID
	Correlation CorrelationID
	Version     Version
	Challenge   string
}

func (*Challenge) template() Template { return challengeTemplate }

func (m *Challenge) walk(c *cursor) {
	i64(c, &m.Session)
	i64(c, &m.Correlation)
	i32(c, &m.Version)
	text(c, &m.Challenge)
}

// Descriptor is one recording of a listing. StopMillis and Stop are Null while it is active.
type Descriptor struct {
	Session                 SessionID
	Correlation             CorrelationID
	Recording               int64
	StartMillis, StopMillis int64
	Start, Stop             catalog.BytePosition

	InitialTermID, SegmentLength, TermLength, MTU int32
	StreamSession, Stream                         int32

	StrippedChannel, OriginalChannel, SourceIdentity string
}

func (*Descriptor) template() Template { return descriptorTemplate }

func (m *Descriptor) walk(c *cursor) {
	i64(c, &m.Session)
	i64(c, &m.Correlation)
	i64(c, &m.Recording)
	i64(c, &m.StartMillis)
	i64(c, &m.StopMillis)
	i64(c, &m.Start)
	i64(c, &m.Stop)
	i32(c, &m.InitialTermID)
	i32(c, &m.SegmentLength)
	i32(c, &m.TermLength)
	i32(c, &m.MTU)
	i32(c, &m.StreamSession)
	i32(c, &m.Stream)
	text(c, &m.StrippedChannel)
	text(c, &m.OriginalChannel)
	text(c, &m.SourceIdentity)
}

// SubscriptionDescriptor is one recording subscription of a listing.
type SubscriptionDescriptor struct {
	Session         SessionID
	Correlation     CorrelationID
	Subscription    int64
	Stream          int32
	StrippedChannel string
}

func (*SubscriptionDescriptor) template() Template { return subscriptionTemplate }

func (m *SubscriptionDescriptor) walk(c *cursor) {
	i64(c, &m.Session)
	i64(c, &m.Correlation)
	i64(c, &m.Subscription)
	i32(c, &m.Stream)
	text(c, &m.StrippedChannel)
}

// SignalKind says what has happened to a recording.
type SignalKind int32

// The signals.
const (
	SignalStart SignalKind = iota
	SignalStop
	SignalExtend
	SignalReplicate
	SignalMerge
	SignalSync
	SignalDelete
	SignalReplicateEnd
)

// Signal tells the session that made a request what has come of it since.
type Signal struct {
	Session      SessionID
	Correlation  CorrelationID
	Recording    int64
	Subscription int64
	Position     catalog.BytePosition
	Kind         SignalKind
}

func (*Signal) template() Template { return signalTemplate }

func (m *Signal) walk(c *cursor) {
	i64(c, &m.Session)
	i64(c, &m.Correlation)
	i64(c, &m.Recording)
	i64(c, &m.Subscription)
	i64(c, &m.Position)
	i32(c, &m.Kind)
}

// Ping is what a stock archive sends to an idle session. Clients ignore it.
type Ping struct{ Session SessionID }

func (*Ping) template() Template { return pingTemplate }

func (m *Ping) walk(c *cursor) { i64(c, &m.Session) }

// Started is the event of a publisher that has joined a recording at Start.
type Started struct {
	Recording                       int64
	Start                           catalog.BytePosition
	StreamSession, Stream           int32
	OriginalChannel, SourceIdentity string
}

func (*Started) template() Template { return startedTemplate }

func (m *Started) walk(c *cursor) {
	i64(c, &m.Recording)
	i64(c, &m.Start)
	i32(c, &m.StreamSession)
	i32(c, &m.Stream)
	text(c, &m.OriginalChannel)
	text(c, &m.SourceIdentity)
}

// Progress is the event of a recording that has reached Position. Start is where its publisher joined.
type Progress struct {
	Recording       int64
	Start, Position catalog.BytePosition
}

func (*Progress) template() Template { return progressTemplate }

func (m *Progress) walk(c *cursor) {
	i64(c, &m.Recording)
	i64(c, &m.Start)
	i64(c, &m.Position)
}

// Stopped is the event of a recording that has stopped at Position.
type Stopped Progress

func (*Stopped) template() Template { return stoppedTemplate }

func (m *Stopped) walk(c *cursor) { (*Progress)(m).walk(c) }
