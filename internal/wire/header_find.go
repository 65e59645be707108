package wire

import "bytes"

// FindHeader returns the first value that DecodeHeader would give key, as a part of
// block, or nil. It reads no further than it must, and so overlooks a malformed rest.
func FindHeader(block []byte, key string) []byte {
	first, rest := cutLineBytes(block)
	for len(rest) > 0 && key != "" {
		var line []byte
		line, rest = cutLineBytes(rest)
		if len(line) == 0 {
			break
		}
		if len(line) > len(key) && line[len(key)] == ':' && string(line[:len(key)]) == key && bytes.IndexByte(line[:len(key)], ':') < 0 {
			return trimBlanksLeft(line[len(key)+1:])
		}
	}
	if len(first) <= len(headerVersion) {
		return nil
	}
	code, description, _ := bytes.Cut(trimBlanksLeft(first[len(headerVersion):]), []byte(" "))
	description = bytes.TrimSpace(description)
	switch {
	case key == StatusKey:
		return code[:len(code):len(code)]
	case key == DescriptionKey && len(description) > 0:
		return description[:len(description):len(description)]
	}
	return nil
}

// cutLineBytes caps the line, so that an append cannot reach the rest.
func cutLineBytes(b []byte) (line, rest []byte) {
	line, rest, _ = bytes.Cut(b, []byte("\n"))
	line = bytes.TrimSuffix(line, []byte("\r"))
	return line[:len(line):len(line)], rest
}

// RestoreHeader returns a block with the fields of h, which came from DecodeHeader.
func RestoreHeader(h map[string][]string) []byte {
	if len(h) == 0 {
		return nil
	}
	b := []byte(headerVersion + crlf)
	for key, values := range h {
		for _, value := range values {
			b = append(b, key+": "+value+crlf...)
		}
	}
	return append(b, crlf...)
}
