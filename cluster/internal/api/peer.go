package api

// PeerPrefix is the start of every path that only members use.
const PeerPrefix = "/v1/peer/"

// The paths that members use with each other.
const (
	RaftPath       = PeerPrefix + "raft"
	FollowPath     = PeerPrefix + "follow"
	PeerReplayPath = PeerPrefix + "replay"

	PingPath     = PeerPrefix + "ping"
	ExpectPath   = PeerPrefix + "expect-leadership"
	SurveyPath   = PeerPrefix + "survey"
	CopyUpToPath = PeerPrefix + "hold"
	ReportPath   = PeerPrefix + "report"
	DigestPath   = PeerPrefix + "digest"
	DigestsPath  = PeerPrefix + "digests"
	IndexPath    = PeerPrefix + "index"
	ResolvePath  = PeerPrefix + "resolve"
	JoinPath     = PeerPrefix + "join"
	MovedPath    = PeerPrefix + "moved"

	MemoryPath   = PeerPrefix + "memory"
	EnrolPath    = PeerPrefix + "enrol"
	LossPath     = PeerPrefix + "loss"
	StoredPath   = PeerPrefix + "stored"
	DetachedPath = PeerPrefix + "detached"

	AeronReceivePath = PeerPrefix + "aeron-receive"
)
