// Fits a chat's roles to its template, so that the template drops no message.
//
// Templates pass over what they do not expect without a word: gpt-oss's shows only a system message
// that comes first, and most skip a role that they do not know. So the chat is rendered once with a
// mark in place of each such message, to see which of them the template shows.

#pragma once

#include "absl/status/status.h"
#include "compute_service/chat/chat_template.h"

namespace lockstep::compute {

// `developer` becomes `system`. Unless the template shows every system message where it stands,
// they are merged into one at the start; if it silently drops that one too, the text goes before
// the first user message. A role that is not standard is refused, unless the template names and
// shows it. Every message is an object with a role and a text.
absl::Status FitRoles(const ChatTemplate& chat_template, Chat& chat);

// Adds a paragraph to the first system message, or makes one. For a template without that role, the
// text goes before the first user message. The roles must have been fitted.
void AddSystemText(const ChatTemplate& chat_template, std::string_view text, Chat& chat);

}  // namespace lockstep::compute
