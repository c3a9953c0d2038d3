// Adapts a chat's roles to its template, so that the template drops no message.
//
// Templates silently skip what they do not expect: gpt-oss's shows a system message only if it
// comes first, and most skip a role that they do not know. So the chat is rendered once with a
// marker in place of each such message, to see which of them the template shows.

#pragma once

#include "absl/status/status.h"
#include "compute_service/chat/chat_template.h"

namespace lockstep::compute {

// `developer` becomes `system`. Unless the template shows every system message where it stands,
// they are merged into a single message at the start. If the template silently drops that message
// too, the text goes before the first user message. A role that is not standard is refused, unless
// the template names and shows it. Every message must be an object with a role and a text.
absl::Status FitRoles(const ChatTemplate& chat_template, Chat& chat);

// Adds a paragraph to the first system message, or makes one. For a template without that role, the
// text goes before the first user message. The roles must have been fitted.
void AddSystemText(const ChatTemplate& chat_template, std::string_view text, Chat& chat);

}  // namespace lockstep::compute
