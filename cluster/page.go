package cluster

import (
	"errors"
	"net/http"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/page"
)

// pageHandler serves the status page and, at "?activity", what its charts are drawn from. Only the
// leader commits, so any other member asks it.
func (m *member) pageHandler() http.Handler {
	activity := led(m, (*epoch).activity)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("activity") && m.isReady() {
			activity.ServeHTTP(w, r)
		} else {
			page.Serve(w)
		}
	})
}

func (e *epoch) activity(*http.Request, api.None) (page.Activity, error) {
	var messages, bytes, latency dto.Metric
	meters := &e.plane.Meters
	err := errors.Join(meters.CommittedMessages.Write(&messages), meters.CommittedBytes.Write(&bytes), meters.CommitTime.Write(&latency))
	out := page.Activity{
		Epoch: e.number, Millis: time.Now().UnixMilli(), Commits: latency.GetHistogram().GetSampleCount(),
		Messages: messages.GetCounter().GetValue(), Bytes: bytes.GetCounter().GetValue(),
	}
	for _, b := range latency.GetHistogram().GetBucket() {
		out.Buckets = append(out.Buckets, page.Bucket{Seconds: b.GetUpperBound(), Commits: b.GetCumulativeCount()})
	}
	return out, err
}
