package aeron

import "io/fs"

// messages joins fragments and passes on each whole message, with the position after it. Fragments of a
// message whose beginning or end Aeron never recorded are no message. checked and each,
// which gets every frame, may be nil.
func (r *recording) messages(dir fs.FS, checked *checksums, each func(frame) error, deliver Visitor) error {
	frames := newFrameReader(dir, r)
	defer frames.close()
	var joined []byte
	var previous frame
	begun := false
	for position := r.start; position < r.stop; {
		f, err := frames.frameAt(position)
		if err != nil {
			return err
		}
		position = f.end()
		if checked != nil {
			checked.add(f)
			r.checkFlags(checked, previous, f)
		}
		if each != nil {
			if err := each(f); err != nil {
				return err
			}
		}
		previous = f
		if !f.isData {
			begun = false
			continue
		}
		if f.begins() {
			joined = joined[:0]
			begun = true
		}
		if !begun {
			continue
		}
		if len(joined)+len(f.payload()) > maxMessageSize {
			return r.damagedAt(f.position, "a message is longer than the %d bytes that Aeron allows", maxMessageSize)
		}
		joined = append(joined, f.payload()...)
		if f.ends() {
			begun = false
			if err := deliver(joined, position); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkFlags looks for fragments that Aeron cannot have written. No checksum covers a frame's flags,
// and a wrong one would drop or split a message whose bytes all pass.
func (r *recording) checkFlags(checked *checksums, previous, f frame) {
	if !f.isData {
		return
	}
	if !f.ends() && f.length != r.mtu {
		checked.doubt(f.position, "the frame's flags say that its message goes on, but it does not fill the MTU")
	}
	// The start of the recording, or padding that stands for lost data, may come in the middle of a message.
	if !previous.isData {
		return
	}
	if previous.ends() && !f.begins() {
		checked.doubt(f.position, "the frame's flags continue a message that has ended")
	}
	// Only a new publisher can begin a message where the last one is unfinished.
	if !previous.ends() && f.begins() && !r.extended {
		checked.doubt(f.position, "the frame's flags begin a message inside another")
	}
}
