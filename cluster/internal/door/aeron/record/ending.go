package record

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// conclude stops the recording at its commit, if what has interrupted the stream is its end. Any other cause is
// returned.
func (st *stream) conclude(ctx context.Context, writer *framed.Writer, cause error) error {
	_, isGap := errors.AsType[*udp.GapError](cause)
	_, isBad := errors.AsType[badStream](cause)
	isSilent := errors.Is(cause, udp.ErrSilent)
	isEnd := errors.Is(cause, io.EOF) || errors.Is(cause, udp.ErrRevoked)
	if !isGap && !isBad && !isSilent && !isEnd {
		return cause
	}
	end, err := writer.Finish(ctx)
	if err != nil {
		return err
	}

	request := api.AeronEnd{Generation: st.claim, Code: control.Generic, Silent: isSilent}
	received, sent := st.image.Missing()
	sent = max(sent, st.sent)
	switch {
	case isBad:
		request.Problem = fmt.Sprintf("the stream cannot be recorded beyond byte position %d: %v", end, cause)
		st.refusal = request.Problem
	case isGap:
		request.Problem = fmt.Sprintf("bytes from position %d were lost, since the publisher had moved on to %d and "+
			"no longer had them; a new recording takes what follows. To make it wait, publish with "+
			"fc=tagged,g:TAG/1 and record with gtag=TAG", end, sent)
	case isSilent && sent > received:
		request.Problem = fmt.Sprintf("bytes from position %d to %d were lost, since the publisher fell silent "+
			"before it had sent them again; give its channel a longer linger", end, sent)
	case isSilent && st.image.Seeking():
		// It may have sent more while nobody received, or be sending still where this member cannot hear it.
		request.Unheard = true
		request.Problem = fmt.Sprintf("any bytes from position %d were lost, since the publisher has not been heard "+
			"after a takeover; check that it can reach every member, and give its channel a longer linger", end)
	}
	st.failed = request.Problem != ""
	if st.failed {
		st.log.Warn().Str("error", request.Problem).Msg("stopping an Aeron recording before the end of its stream")
	}

	for {
		err := st.service.EndAeron(ctx, st.recorder.self(), st.recording, request)
		// A silence may be over by the time that there is a leader again, so it is judged afresh.
		if !isTransient(err) || isSilent || !wait.Sleep(ctx, retryEvery) {
			if err != nil && st.isActive() {
				st.failed, st.refusal = false, ""
			}
			return err
		}
	}
}
