package cluster

import (
	"net/http"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// flowRoutes show and steer what flows into and out of recordings.
func (m *member) flowRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		{get, api.EventsPath, led(m, (*epoch).events)},
		{get, api.ProducersPath, led(m, (*epoch).producers)},
		{get, api.ReplaysPath, led(m, (*epoch).replays)},
		{post, api.StopReplaysPath, led(m, (*epoch).stopReplays)},
		{post, api.DeliverPath, led(m, (*epoch).deliver)},
		{post, api.TakePath, led(m, (*epoch).takeDelivery)},
		{post, api.BoundPath, led(m, (*epoch).raiseBound)},
		{post, api.FinishPath, led(m, (*epoch).finishDelivery)},
		{get, api.ReplicationsPath, led(m, (*epoch).replications)},
		{post, api.ReplicationsPath, led(m, (*epoch).replicate)},
		{post, api.StopReplicationPath, led(m, (*epoch).stopReplication)},

		{post, api.ActivityPath, peerHandler(m.ownReaders)},
		{post, api.StopReadersPath, peerHandler(m.stopReaders)},
		{post, api.SourceViewsPath, peerHandler(m.ownSourceViews)},
	}
}
