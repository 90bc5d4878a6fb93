package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// StagedParameter is the first position of the segment that a GET of api.StagedPath asks for.
const StagedParameter = "first"

// FetchStaged opens a segment that another member has staged for an attach.
func (s *Self) FetchStaged(
	ctx context.Context, holder raftstate.Server, id catalog.RecordingID, first batch.Position,
) (io.ReadCloser, error) {
	path := fmt.Sprintf("%s?%s=%d", api.For(api.StagedPath, id), StagedParameter, first)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	answer, err := s.Dialer.Do(s.Target(holder), request)
	if err != nil {
		return nil, err
	}
	if answer.StatusCode != http.StatusOK {
		_ = answer.Body.Close()
		return nil, errors.New(answer.Status)
	}
	return answer.Body, nil
}
