"""Users who do not write English.

Words are matched in each user's own language with no setting. The default embedder reads only English, so to find
notes by meaning too, install the sentence-transformers extra and set
AMEM_EMBEDDER=paraphrase-multilingual-MiniLM-L12-v2. A store keeps the embedder that it was made with.
"""

import os
import tempfile

from amem import AgenticMemory

USERS = {
    "jonas": (
        ["Merk dir, dass ich Zöliakie habe.", "Unsere Katzen heißen Luna und Fritz.", "Der Bus kommt immer zu spät."],
        "Wie heißt meine Katze?",
    ),
    "lucia": (
        ["Recuerda que soy vegetariana.", "Compré dos bicicletas rojas en Sevilla.", "Mañana llueve otra vez."],
        "¿Dónde compré mi bicicleta?",
    ),
    "wei": (["记住我对花生过敏。", "我的牙医姓陈，诊所在静安区。", "今天地铁很挤。"], "我的牙医在哪里？"),
}

with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder, embedder=os.environ.get("AMEM_EMBEDDER")) as memory:
    for user, (said, question) in USERS.items():
        scope = memory.scope(user)
        scope.add_many({"text": text, "role": "user", "thread": f"chat-{number}"} for number, text in enumerate(said))
        print(f"> {question}\n{scope.recall(question).text}\n")
