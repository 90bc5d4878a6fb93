package peer

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Calls has every call that one member makes to another. The member that builds it sets each Answer.
type Calls struct {
	// Any member answers these.
	Ping             *Call[api.Ping, api.Pong]
	Report           *Call[api.AskReport, api.Report]
	Memory           *Call[api.None, api.Memory]
	Moved            *Call[api.Join, api.None]
	ExpectLeadership *Call[api.None, api.None]
	Survey           *Call[api.AsOf, []api.Holding]
	CopyUpTo         *Call[api.CopyUpTo, []batch.Position]
	Digest           *Call[api.AskDigest, api.Digest]
	Digests          *Call[api.AskDigests, []api.Digested]
	Stage            *Call[api.Stage, api.Staged]
	PrepareMove      *Call[api.PrepareMove, api.None]
	Detached         *Call[api.AsOf, api.Detached]
	Readers          *Call[api.None, []model.Replay]
	StopReaders      *Call[[]model.ReplayID, api.None]
	SourceViews      *Call[api.None, api.SourceViews]
	Upload           *Call[api.OrderUpload, api.Uploading]
	SeeStore         *Call[api.SeeStore, api.None]
	ObjectIndex      *Call[catalog.Object, []byte]
	AeronReceive     *Call[catalog.SubscriptionID, api.None]

	// The leader answers these, and any other member passes them on to it.
	Index   *Call[api.None, catalog.Index]
	Resolve *Call[api.ReplayQuery, api.ReplayPlan]
	Stored  *Call[api.FindStored, []api.Run]
	Join    *Call[api.Join, api.None]
	Enrol   *Call[catalog.Enrolment, catalog.Index]
	Loss    *Call[api.FoundLoss, catalog.Index]

	// FindFrames is Resolve for a replay to an Aeron client.
	FindFrames *Call[api.FindFrames, api.FrameRange]

	// The leader answers these too, for a member that has an Aeron client or publisher.
	AeronChange    *Call[api.Passed[catalog.AeronChange], catalog.Outcome]
	AeronJoin      *Call[api.Passed[api.AeronJoin], catalog.Outcome]
	AeronCopy      *Call[api.Passed[api.AeronCopy], catalog.Outcome]
	AeronTruncate  *Call[api.Passed[catalog.BytePosition], catalog.Outcome]
	AeronPurge     *Call[api.Passed[api.None], catalog.Outcome]
	AeronTrim      *Call[api.Passed[api.AeronTrim], catalog.Outcome]
	AeronPositions *Call[catalog.RecordingID, api.AeronPositions]

	Moment *Call[api.AskMoment, api.Moment]

	// Transfer is the users' route, with which a leader that has handed over waits for its successor.
	Transfer *Call[api.Named, api.Named]

	self      *Self
	endpoints []Endpoint
}

// Answerer says which members answer a call.
type Answerer int

// The answerers.
const (
	// AnyMember answers once it has entered its cluster.
	AnyMember Answerer = iota
	// EvenWhileStarting is for a question that members which are all starting must ask each other.
	EvenWhileStarting
	// TheLeader alone answers.
	TheLeader
)

// Endpoint is the receiving end of a call, for a member's port to serve.
type Endpoint struct {
	Path       string
	AnsweredBy Answerer
	Handler    http.Handler
}

// NewCalls returns a member's calls, with no answers yet.
func NewCalls(self *Self) *Calls {
	c := &Calls{self: self}
	declare(c, &c.Ping, api.PingPath, AnyMember)
	declare(c, &c.Report, api.ReportPath, AnyMember)
	declare(c, &c.Memory, api.MemoryPath, EvenWhileStarting)
	declare(c, &c.Moved, api.MovedPath, AnyMember)
	declare(c, &c.ExpectLeadership, api.ExpectPath, AnyMember)
	declare(c, &c.Survey, api.SurveyPath, AnyMember)
	declare(c, &c.CopyUpTo, api.CopyUpToPath, AnyMember)
	declare(c, &c.Digest, api.DigestPath, AnyMember)
	declare(c, &c.Digests, api.DigestsPath, AnyMember)
	declare(c, &c.Stage, api.StagePath, AnyMember)
	declare(c, &c.PrepareMove, api.PrepareMovePath, AnyMember)
	declare(c, &c.Detached, api.DetachedPath, AnyMember)
	declare(c, &c.Readers, api.ActivityPath, AnyMember)
	declare(c, &c.StopReaders, api.StopReadersPath, AnyMember)
	declare(c, &c.SourceViews, api.SourceViewsPath, AnyMember)
	declare(c, &c.Upload, api.UploadPath, AnyMember)
	declare(c, &c.SeeStore, api.SeeStorePath, AnyMember)
	declare(c, &c.ObjectIndex, api.ObjectIndexPath, AnyMember)
	declare(c, &c.AeronReceive, api.AeronReceivePath, AnyMember)

	declare(c, &c.Index, api.IndexPath, TheLeader)
	declare(c, &c.Resolve, api.ResolvePath, TheLeader)
	declare(c, &c.FindFrames, api.FindFramesPath, TheLeader)
	declare(c, &c.Stored, api.StoredPath, TheLeader)
	declare(c, &c.Join, api.JoinPath, TheLeader)
	declare(c, &c.Enrol, api.EnrolPath, TheLeader)
	declare(c, &c.Loss, api.LossPath, TheLeader)
	declare(c, &c.AeronChange, api.AeronChangePath, TheLeader)
	declare(c, &c.AeronJoin, api.AeronJoinPath, TheLeader)
	declare(c, &c.AeronCopy, api.AeronCopyPath, TheLeader)
	declare(c, &c.AeronTruncate, api.AeronTruncatePath, TheLeader)
	declare(c, &c.AeronPurge, api.AeronPurgePath, TheLeader)
	declare(c, &c.AeronTrim, api.AeronTrimPath, TheLeader)
	declare(c, &c.AeronPositions, api.AeronPositionsPath, TheLeader)
	declare(c, &c.Moment, api.MomentPath, TheLeader)

	c.Transfer = &newRoute[api.Named, api.Named](self, api.TransferPath).call
	c.AeronReceive.Answer = answerWithoutAeron
	c.Ping.writeQuery = writePingQuery
	c.Ping.readQuery = readPingQuery
	c.Join.writeQuery = writeJoinQuery
	c.Join.readQuery = readJoinQuery
	return c
}

// answerWithoutAeron stands unless the member has an Aeron door.
func answerWithoutAeron(context.Context, catalog.SubscriptionID) (api.None, error) {
	return api.None{}, fault.New(fault.WrongTarget, "it has no Aeron door; set aeron_listen on every member")
}

// Endpoints returns the receiving end of every call.
func (c *Calls) Endpoints() []Endpoint { return c.endpoints }

// fromParameter carries api.Ping.From.
const fromParameter = "from"

func writePingQuery(request api.Ping) url.Values {
	return url.Values{fromParameter: {string(request.From)}}
}

func readPingQuery(request *api.Ping, query url.Values) {
	request.From = catalog.MemberID(query.Get(fromParameter))
}

// readsParameter carries api.Join.Reads.
const readsParameter = "reads"

func writeJoinQuery(request api.Join) url.Values {
	return url.Values{readsParameter: {fmt.Sprint(uint8(request.Reads))}}
}

func readJoinQuery(request *api.Join, query url.Values) {
	reads, _ := strconv.ParseUint(query.Get(readsParameter), 10, 8) // none means format 1
	request.Reads = catalog.Format(reads)
}
