package monitor

import (
	"net/netip"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// AeronDoor is what a monitor sees of the door for Aeron clients, which is a package above this one.
type AeronDoor interface {
	Address() netip.AddrPort
	Figures() AeronFigures
}

// AeronFigures says what that door is doing on this member.
type AeronFigures struct {
	Sessions, Recordings, Replays int
	RefusedSessions               uint64
	Datagrams                     *udp.Counters
}

// SetAeronTrouble has status say, after the member's name, why it leaves Aeron publishers waiting. "" ends that.
func (m *Monitor) SetAeronTrouble(trouble string) { m.aeronTrouble.Store(&trouble) }

func (m *Monitor) collectAeron(s scrape) {
	if m.Aeron == nil {
		return
	}
	figures := m.Aeron.Figures()
	s.gauge("aeron_sessions", "Aeron control sessions on the member.", float64(figures.Sessions))
	s.gauge("aeron_recordings", "Aeron streams that the member is receiving.", float64(figures.Recordings))
	s.gauge("aeron_replays", "Aeron replays that the member is sending.", float64(figures.Replays))
	s.counter("aeron_refused_sessions_total",
		"Aeron clients turned away for their credentials, their response channel or a limit.",
		float64(figures.RefusedSessions))

	counted := figures.Datagrams
	count := func(name, help string, value *atomic.Uint64, pairs ...string) {
		s.counter(name, help, float64(value.Load()), pairs...)
	}
	eachWay := func(name, help string, in, out *atomic.Uint64) {
		count(name, help, in, "direction", "in")
		count(name, help, out, "direction", "out")
	}
	eachWay("aeron_datagrams_total", "Aeron datagrams received and sent.", &counted.DatagramsIn, &counted.DatagramsOut)
	eachWay("aeron_bytes_total", "The size of those datagrams.", &counted.BytesIn, &counted.BytesOut)
	eachWay("aeron_naks_total", "Requests to send something again, received and sent: packet loss.",
		&counted.NaksReceived, &counted.NaksSent)
	count("aeron_retransmitted_bytes_total", "What the member has sent again.", &counted.ResentBytes)
	for reason, value := range map[string]*atomic.Uint64{
		"malformed":    &counted.Malformed,
		"not_allowed":  &counted.NotAllowed,
		"wrong_source": &counted.WrongSource,
		"unwanted":     &counted.Unwanted,
		"over_limit":   &counted.OverLimit,
	} {
		count("aeron_dropped_datagrams_total", "Aeron datagrams and requests that were dropped.",
			value, "reason", reason)
	}
}
